"""The error that commands show without a traceback."""


class ToolkitError(Exception):
    """The job could not run. `message` says what and where, and `help` what to do about it.

    Each is printed as one line. Text of several lines, such as the end of a log, goes in `quote`.
    """

    def __init__(self, message: str, help: str = "", *, quote: str = "") -> None:
        super().__init__(message, help)
        self.message = message
        self.help = help
        self.quote = quote

    def __str__(self) -> str:
        return f"{self.message} {self.help}\n{self.quote}".strip()
