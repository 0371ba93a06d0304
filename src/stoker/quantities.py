"""Reads and prints sizes, times and counts as people write them."""

import re
from fractions import Fraction

from stoker.errors import StokerError

_SIZE = re.compile(
    r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*(?:([kmgtp])(ib?|b)?|b)?", re.IGNORECASE | re.ASCII
)
_PREFIXES = "kmgtp"
_SLURM_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", re.ASCII)
_TIME_WITH_UNIT = re.compile(
    r"(\d{1,9}(?:\.\d{1,9})?)\s*(s|sec|second|m|min|minute|h|hr|hour|d|day)s?(?<!\dms)(?<! ms)",
    re.IGNORECASE | re.ASCII,
)
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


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
    """Return a size for people to read: three digits, in decimal units."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size_bytes < 999.5:
            return f"{size_bytes:.3g} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:.3g} PB"


def format_time(seconds: float) -> str:
    """Return a duration such as "0.42 s", "12.5 min" or "3.1 h"."""
    if seconds < 99.95:
        return f"{seconds:.2f} s" if seconds < 9.995 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def counted(number: int, noun: str) -> str:
    """Return a count with its noun, such as "1 node" or "2,048 processes"."""
    ending = "" if number == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,} {noun}{ending}"


def parse_time(text: str) -> int:
    """Return seconds, from one of Slurm's formats or from a number with a unit."""
    if match := _TIME_WITH_UNIT.fullmatch(text.strip()):
        return round(Fraction(match[1]) * _UNIT_SECONDS[match[2][0].lower()])
    match = _SLURM_TIME.fullmatch(text.strip())
    if not match:
        raise StokerError(f"{text!r} is not a time. Write it like 90s, 20min, 1:30:00 or 2-00.")
    days, fields = match[1], [int(field) for field in match[2].split(":")]
    units = "hms" if days or len(fields) == 3 else "ms"
    return 86400 * int(days or 0) + sum(
        _UNIT_SECONDS[u] * n for u, n in zip(units, fields, strict=False)
    )
