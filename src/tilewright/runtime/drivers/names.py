"""How devices are named."""

import re


def parse_device(name: str) -> tuple[str, int]:
    """The kind and the index in a name such as `cpu` or `cuda:1`. A malformed name has the kind ''."""
    match = re.fullmatch(r"([a-z-]+)(?::([0-9]{1,9}))?", str(name).strip().lower())
    return (match[1], int(match[2] or 0)) if match else ("", 0)


def device_name(kind: str, index: int) -> str:
    return f"{kind}:{index}" if index else kind
