"""A curve as a line of text."""

from collections.abc import Sequence

_BARS = "▁▂▃▄▅▆▇█"
_STAND_INS = (dict(zip(_BARS, "_.:-=+*#", strict=True)), {"±": "~"})  # each as wide as the other


def sparkline(values: Sequence[float], low: float, high: float) -> str:
    """NaN is a gap."""

    def bar(value: float) -> str:
        share = (value - low) / (high - low) if high > low else 0.5
        return _BARS[min(max(int(share * len(_BARS)), 0), len(_BARS) - 1)]

    return "".join(bar(value) if value == value else " " for value in values)


def stand_ins_for(encoding: str | None) -> dict[int, str]:
    """For `str.translate`. Output that is piped on Windows has a code page without the bars."""
    table = {}
    for signs in _STAND_INS:
        try:
            "".join(signs).encode(encoding or "utf-8")
        except (UnicodeError, LookupError):
            table.update({ord(sign): stand_in for sign, stand_in in signs.items()})
    return table
