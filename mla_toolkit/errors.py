"""The error that commands show without a traceback."""


class ToolkitError(Exception):
    """The job could not run. `message` says what and where, and `help` what to do about it."""

    def __init__(self, message: str, help: str = "") -> None:
        super().__init__(message, help)
        self.message = message
        self.help = help

    def __str__(self) -> str:
        return f"{self.message} {self.help}".strip()
