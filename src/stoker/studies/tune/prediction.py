"""How fast a workload will run from the store, and what that gains over a whole training.

A step takes its time from memory plus its reading and decoding, or the longer of the two if the
loader reads ahead. Each file costs what the baseline measured for its stored size. Shared files
that fit in the page cache are taken to be as fast as memory, which can only understate the gain.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stoker.config.plan import Candidate

# A slower codec than the plan's must win by this much, as it may by fitting on the nodes.
_CLEAR_GAIN = 1.05
# Whole partitions and the index leave some of a node's room unused.
USABLE_SHARE = 0.95


@dataclass(frozen=True)
class Curve:
    """A node's measured time to read one file from a cold pack, against the file's size."""

    file_bytes: Sequence[float]
    seconds: Sequence[float]

    def at(self, size: float) -> float:
        beyond = max(1, size / self.file_bytes[-1])
        return float(np.interp(size, self.file_bytes, self.seconds)) * beyond


@dataclass(frozen=True)
class Situation:
    sizes: Sequence[tuple[float, float]]
    """From small to large, a size and the share of the files that are about as large."""
    dataset_bytes: int
    nodes: int
    room_bytes: int
    """On each node."""
    files_per_step: float
    """On each node."""
    step_s: float
    """With the data in RAM."""
    is_sync: bool
    decode_threads: int
    local: Curve
    spread: Curve
    """With one copy between the nodes."""
    shared: Curve

    @property
    def file_bytes(self) -> float:
        return sum(size * share for size, share in self.sizes)

    def staged_share(self, ratio: float) -> float:
        """Of the bytes."""
        return min(1, USABLE_SHARE * self.nodes * self.room_bytes * ratio / self.dataset_bytes)

    def read_s(self, ratio: float, staged_share: float, small_first: bool = True) -> float:
        """For a file, on average."""
        fits_one_node = self.dataset_bytes / ratio <= USABLE_SHARE * self.room_bytes
        fast = self.local if fits_one_node else self.spread
        room, total = staged_share * self.file_bytes, 0.0
        for size, share in self.sizes if small_first else self.sizes[::-1]:
            staged = min(share, room / size) if size else share
            room -= staged * size
            total += staged * fast.at(size / ratio) + (share - staged) * self.shared.at(
                size / ratio
            )
        return total

    def predict_step_s(self, codec: Candidate, is_cached: bool = False) -> float:
        reading_s = 0 if is_cached else self.read_s(codec.ratio, self.staged_share(codec.ratio))
        input_s = self.files_per_step * (reading_s + codec.decode_us / 1e6 / self.decode_threads)
        return self.step_s + input_s if self.is_sync else max(self.step_s, input_s)

    def fallbacks(self, planned: str, codecs: Sequence[Candidate]) -> list[Candidate]:
        """The planned codec, the next faster one and the two fastest, if they stage as much.

        `codecs` go from the fastest decoder to the slowest.
        """
        ladder = codecs[[codec.name for codec in codecs].index(planned) :: -1]
        staged = self.staged_share(ladder[0].ratio)
        ladder = [codec for codec in ladder if self.staged_share(codec.ratio) == staged]
        return list(dict.fromkeys([*ladder[:2], *ladder[-2:]]))

    def pick(self, planned: Candidate, others: Sequence[Candidate]) -> Candidate:
        """The equations take the data to be local. Where it is not, more room may be worth more."""
        if self.staged_share(planned.ratio) == 1:
            return planned
        fastest = min([planned, *others], key=self.predict_step_s)
        is_clear = self.predict_step_s(planned) > _CLEAR_GAIN * self.predict_step_s(fastest)
        return fastest if is_clear else planned


@dataclass(frozen=True)
class Schedule:
    start_s: float
    first_epoch_s: float
    later_epoch_s: float

    def total_s(self, epochs: float) -> float:
        return (
            self.start_s
            + min(epochs, 1) * self.first_epoch_s
            + max(epochs - 1, 0) * self.later_epoch_s
        )


def break_even_epochs(before: Schedule, after: Schedule) -> float:
    """After how many epochs `after` has made up for its later start. Infinite if it never does."""
    behind_s = after.start_s - before.start_s
    first_gain_s = before.first_epoch_s - after.first_epoch_s
    later_gain_s = before.later_epoch_s - after.later_epoch_s
    if first_gain_s > 0 and first_gain_s >= behind_s:
        return max(0, behind_s) / first_gain_s
    return 1 + (behind_s - first_gain_s) / later_gain_s if later_gain_s > 0 else math.inf
