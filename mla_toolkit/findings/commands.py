"""Commands that advice tells the user to run."""

import os
import re
import shlex

_PLAIN = re.compile(r"[\w@+=:./-]+")
_PLAIN_ON_WINDOWS = re.compile(r"[\w+=:./\\-]+")
_EXPANDED_IN_DOUBLE_QUOTES = re.compile(r'[$`"\\!]')


def command(*words: object, windows: bool = os.name == "nt") -> str:
    """A line for this machine's shell. Put it in backticks or after "Run: ", and it stays whole."""
    return " ".join(_quoted(str(word), windows) for word in words)


def _quoted(word: str, windows: bool) -> str:
    if (_PLAIN_ON_WINDOWS if windows else _PLAIN).fullmatch(word):
        return word
    if windows:  # double quotes suit both cmd and PowerShell, until PowerShell would expand them
        return "'" + word.replace("'", "''") + "'" if re.search('[$`"]', word) else f'"{word}"'
    return shlex.quote(word) if _EXPANDED_IN_DOUBLE_QUOTES.search(word) else f'"{word}"'
