"""Sizes as people type and read them."""

import re
from fractions import Fraction

from stoker.errors import StokerError

_SIZE = re.compile(
    r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*(?:([kmgtp])(ib?|b)?|b)?", re.IGNORECASE | re.ASCII
)
_PREFIXES = "kmgtp"


def parse_size(text: str) -> int:
    """Return bytes. `M` and `MiB` are binary, as in Slurm, and `MB` is decimal."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise StokerError(f"{text!r} is not a size. Write it like 256M, 1.5 GiB or 10GB.")
    number, prefix, suffix = match.groups(default="")
    base = 1000 if suffix.lower() == "b" else 1024
    power = _PREFIXES.index(prefix.lower()) + 1 if prefix else 0
    return int(Fraction(number) * base**power)


def format_size(size_bytes: float) -> str:
    """Three digits, in decimal units."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size_bytes < 999.5:
            return f"{size_bytes:.3g} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:.3g} PB"
