"""The order in which Unity sorts sensors: by name, in .NET's invariant culture."""

import unicodedata
from functools import lru_cache

_TIE_BREAKERS = "-'"


@lru_cache(maxsize=1024)
def invariant_key(name: str) -> tuple[object, ...]:
    """Punctuation, then digits, then letters. Accents, case and hyphens only break ties."""
    kept = unicodedata.normalize("NFD", "".join(c for c in name if c not in _TIE_BREAKERS))
    letters = [c for c in kept if not unicodedata.combining(c)]
    return (
        [(2 if c.isalpha() else 1 if c.isdigit() else 0, c.lower()) for c in letters],
        kept.lower(),
        [c.isupper() for c in letters],
        [-index for index, c in enumerate(name) if c in _TIE_BREAKERS],
    )
