"""When a training waited for its batches: as Stoker timed it, or as `stoker.steps` reported it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stoker.analysis.recorder.sidecar import Sidecar, Wait

Times = NDArray[np.float64]


@dataclass(frozen=True)
class Pace:
    """One process's waits, from the start of its training. Times are seconds since 1970."""

    process: Sidecar
    # The columns of a sidecar's Wait, in order of time.
    waits: pd.DataFrame
    # False for steps that were reported without their waits.
    knows_waits: bool
    # When each step ended, but for a last one whose end was not seen.
    step_ends_s: Times

    @property
    def start_s(self) -> float:
        return float(self.waits.start_s.iloc[0])

    @property
    def end_s(self) -> float:
        return float(max(self.waits.end_s.iloc[-1], *self.step_ends_s[-1:], self.start_s))

    @property
    def compiling_s(self) -> float:
        """The time in which the steps compiled. A loader that compiles is waited for instead."""
        spans = np.array([span[:2] for span in self.process.compiles], float).reshape(-1, 2)
        spans = np.maximum(spans + self.process.start_s, self.start_s)
        return float((np.diff(spans) - np.diff(self.waited_by(spans))).sum())

    @property
    def training_s(self) -> float:
        return max(self.end_s - self.start_s - self.compiling_s, 0.0)

    @property
    def wait_s(self) -> float:
        return float((self.waits.end_s - self.waits.start_s).sum())

    def waited_by(self, moments_s: Times) -> Times:
        """Return how long the process had waited in all at each moment."""
        edges = self.waits[["start_s", "end_s"]].to_numpy()
        lengths = edges[:, 1] - edges[:, 0]
        totals = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
        return np.asarray(np.interp(moments_s, edges.ravel(), totals.ravel()))

    def steps(self) -> pd.DataFrame:
        """Return the steps but the first, which holds the start-up. Each begins with its wait."""
        ends = self.step_ends_s
        waits = np.diff(self.waited_by(ends))
        return pd.DataFrame({"start_s": ends[:-1], "end_s": ends[1:], "wait_s": waits})

    def first_batch_waits_s(self) -> "pd.Series[float]":
        """Return how much longer than for its other batches each pass waited to start and end."""
        waits = self.waits.assign(length=self.waits.end_s - self.waits.start_s)
        batches = waits[waits.samples > 0]
        is_first = ~batches.number.duplicated()
        usual = batches.length[~is_first].groupby(batches.number).mean()
        extra = pd.concat([waits[waits.samples == 0], batches[is_first]]).groupby("number").length
        return extra.sum().sub(usual, fill_value=0).clip(lower=0)


def of_process(process: Sidecar) -> Pace | None:
    """What the script reports itself comes first, unless it leaves out the waits."""
    reports_waits = any(step.wait_s for step in process.steps)
    if not reports_waits and (timed := _timed(process)):
        return timed
    return _reported(process, reports_waits) if len(process.steps) > 1 else None


def _timed(process: Sidecar) -> Pace | None:
    """A look at one batch, or a validation before the first epoch, is part of the start-up."""
    if not process.waits:
        return None
    waits = pd.DataFrame(process.waits, columns=Wait._fields).sort_values("start_s")
    waits[["start_s", "end_s"]] += process.start_s
    batches = waits[waits.samples > 0]
    repeated = batches[batches.number.duplicated()]
    choices = (repeated[repeated.is_training], repeated, batches)
    if (chosen := next((rows for rows in choices if len(rows)), None)) is None:
        return None
    waits = waits[(waits.number == chosen.number.iloc[0]).cummax()]
    asked = waits.start_s[waits.samples > 0].to_numpy()
    return Pace(process, waits, knows_waits=True, step_ends_s=asked[1:])


def _reported(process: Sidecar, knows_waits: bool) -> Pace:
    ends, _, waited = np.array(process.steps, float).T
    ends += process.start_s
    waited[1:] = np.minimum(waited[1:], np.diff(ends))
    usual_s = np.median(np.diff(ends) - waited[1:])
    starts = np.append(ends[0] - usual_s - waited[0], ends[:-1])
    waits = pd.DataFrame({"start_s": starts, "end_s": starts + waited})
    waits = waits.assign(samples=1, number=0, is_training=True, workers=0)
    return Pace(process, waits, knows_waits, step_ends_s=ends)
