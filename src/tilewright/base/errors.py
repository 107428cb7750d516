"""The one exception that users need to catch."""

COMPARISON_FAILED, USER_ERROR = 1, 2
"""The exit statuses of a command that finds a difference, and of one that ends in an `Error`."""


class Error(Exception):
    """Something the user can mend. The message says what, where and what to do."""

    def __str__(self) -> str:
        """It quotes names from models, and ends up on terminals and in logs."""
        return "\n".join(map(printable, super().__str__().split("\n")))


def printable(line: str) -> str:
    """With escapes for control characters, and whatever else a terminal would obey instead of showing."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)
