"""Telling a text file's encoding from its bytes."""

import codecs
import contextlib
import locale
from dataclasses import dataclass

WINDOWS_WESTERN = "cp1252"
ODD_SPACES = "\u00a0\u2002\u2003\u2007\u202f\u3000"  # pasting from a web page brings them along

_BOMS = (  # UTF-32 first: its little-endian mark starts like UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


@dataclass(frozen=True)
class Encoding:
    codec: str = "utf-8"
    bom: bytes = b""

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.codec)


def locale_codec() -> str:
    """The codec of a bare `open()` on this machine, which is how mlagents reads a config."""
    return codecs.lookup(locale.getpreferredencoding(False)).name


def decode(raw: bytes) -> tuple[str, Encoding]:
    """Return the text, with its line endings and without a byte order mark, and its encoding.

    Raises UnicodeDecodeError where the bytes contradict their own mark.
    """
    for bom, codec in _BOMS:
        if raw.startswith(bom):
            return raw[len(bom) :].decode(codec), Encoding(codec, bom)
    for codec in _likely_codecs(raw):
        with contextlib.suppress(UnicodeDecodeError):
            return raw.decode(codec), Encoding(codec)
    return raw.decode("latin-1"), Encoding("latin-1")


def _likely_codecs(raw: bytes) -> list[str]:
    even, odd = raw[0:64:2], raw[1:64:2]
    wide = []
    if odd.count(0) > len(odd) / 2 and 0 not in even:
        wide = ["utf-16-le"]
    elif even.count(0) > len(even) / 2 and 0 not in odd:
        wide = ["utf-16-be"]
    return [*wide, "utf-8", locale_codec(), WINDOWS_WESTERN]
