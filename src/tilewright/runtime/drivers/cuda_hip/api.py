"""What both vendors' libraries agree on."""

from tilewright.base.errors import Error

INVALID_VALUE, OUT_OF_MEMORY = 1, 2
STREAM_NON_BLOCKING = 1
EVENT_DEFAULT, EVENT_DISABLE_TIMING = 0, 2


class CallError(Error):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status
