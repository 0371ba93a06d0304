"""The one rule by which Stoker compares two contenders, from runs that took turns at one size.

The ratio of their times gets Welch's interval, on logarithms since noise multiplies. A difference
is claimed only if that interval excludes 1. It is blamed on storage only if waiting explains it.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from stoker.quantities import counted

CONFIDENCE = 0.95
# The fewest runs worth making. With two, an interval is too wide to exclude much.
ENOUGH_RUNS = 3
# A smaller gain may be real, but is not worth changing a job for.
WORTHWHILE = 1.05
# Less waiting explains a gain if it is at least this share of the time saved.
_EXPLAINED_SHARE = 0.5
# Runs that agree more closely than this do so by chance, or by rounding.
_LEAST_NOISE = 0.001
_MOST_RUNS = 20
# Two runs among many contenders give an interval whose ends would overflow.
_MOST_REACH = 100

Run = TypeVar("Run")


@dataclass(frozen=True)
class Ratio:
    """One contender's figure over another's. A single run has no interval."""

    likely: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def from_cells(cls, likely: float, low: float | None, high: float | None) -> Ratio:
        """Read a table's cells, in which a missing interval is NaN."""
        is_missing = low is None or math.isnan(low)
        return cls(likely) if is_missing else cls(likely, low, high)

    def cells(self, column: str) -> dict[str, float | None]:
        return {column: self.likely, f"{column}_low": self.low, f"{column}_high": self.high}

    @property
    def is_above_one(self) -> bool:
        return self.low is not None and self.low > 1

    @property
    def is_below_one(self) -> bool:
        return self.high is not None and self.high < 1

    @property
    def is_worthwhile(self) -> bool:
        return self.is_above_one and self.likely >= WORTHWHILE

    @property
    def is_negligible(self) -> bool:
        """Whether the interval rules out a worthwhile gain."""
        return self.high is not None and self.high < WORTHWHILE

    @property
    def interval(self) -> str:
        if self.low is None or self.high is None:
            return "no interval"
        return f"{self.low:.2f} to {self.high:.2f}" if self.high < 1000 else "a very wide interval"

    def verdict(self, above: str = "faster", below: str = "slower") -> str:
        return above if self.is_above_one else below if self.is_below_one else "cannot tell"

    def __str__(self) -> str:
        return f"{self.likely:.2f} times as fast ({self.interval})"


def ratio(top: Sequence[float], bottom: Sequence[float], among: int = 1) -> Ratio:
    """Divide the mean of one contender's runs by that of another's.

    `among` counts the comparisons that are made together. Each interval widens with it, so that
    trying more contenders finds no more false differences.
    """
    sides = [[math.log(value) for value in side] for side in (top, bottom)]
    middle = statistics.fmean(sides[0]) - statistics.fmean(sides[1])
    # The report prints the means, and their ratio must agree with this one.
    likely = statistics.fmean(top) / statistics.fmean(bottom)
    if min(map(len, sides)) < 2:
        return Ratio(likely)
    # SciPy is slow to import, and planning does not need it.
    from scipy.special import stdtrit

    errors = [max(statistics.variance(side), _LEAST_NOISE**2) / len(side) for side in sides]
    parts = (error**2 / (len(side) - 1) for error, side in zip(errors, sides, strict=True))
    freedom = sum(errors) ** 2 / sum(parts)
    students_t = stdtrit(freedom, 1 - (1 - CONFIDENCE) / among / 2)
    reach = min(students_t * math.sqrt(sum(errors)), _MOST_REACH)
    low, high = math.exp(middle - reach), math.exp(middle + reach)
    return Ratio(likely, min(low, likely), max(high, likely))


def waiting_explains(
    before_s: Sequence[float],
    after_s: Sequence[float],
    waits_before_s: Sequence[float],
    waits_after_s: Sequence[float],
) -> bool:
    """Say whether the time saved was mostly time spent waiting for storage."""
    saved_s = statistics.fmean(before_s) - statistics.fmean(after_s)
    less_waiting_s = statistics.fmean(waits_before_s) - statistics.fmean(waits_after_s)
    return saved_s > 0 and less_waiting_s >= _EXPLAINED_SHARE * saved_s


def took_turns(first: Sequence[float], second: Sequence[float]) -> bool:
    """Say whether neither's runs all started before the other's. Unknown starts are trusted."""
    return not (first and second and (max(first) < min(second) or max(second) < min(first)))


def settled(runs: Sequence[Run]) -> Sequence[Run]:
    """Drop the first of a process's runs, which warms it up, if enough are left."""
    return runs[1:] if len(runs) > ENOUGH_RUNS else runs


def more_runs(runs: int, key: str) -> str:
    """Say what to run when the rule cannot tell."""
    if runs >= _MOST_RUNS:
        return "measure again with longer runs, or on quieter nodes"
    return f"set {key} to {max(ENOUGH_RUNS, 2 * runs)} and measure again"


def runs_each(runs: int) -> str:
    return "a single run each" if runs == 1 else f"{counted(runs, 'run')} each"
