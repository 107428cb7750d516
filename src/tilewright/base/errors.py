"""The one exception that users need to catch."""


class Error(Exception):
    """Something the user can mend. The message says what, where and what to do."""
