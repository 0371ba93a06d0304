"""The most that a shared tier gives, as more readers come."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from stoker.studies.baseline.rows import Rate, ReadRate, WorkloadRate
from stoker.studies.engine.rows import Row


class Estimate(NamedTuple):
    low: float
    likely: float
    high: float


class Readers(NamedTuple):
    """How a workload reads its plain files."""

    per_node: int
    file_bytes: float
    files_per_sample: float


def extend(rates: Mapping[int, float], readers: int) -> Estimate:
    """The total rate of `readers`, from those measured with other numbers of readers.

    Time per file is a part that the readers share and a part that each waits for alone, so the rate
    levels off. At worst it has done so already, and at best it goes on growing as it last did.
    """
    counts = sorted(rates)
    most, last = counts[-1], rates[counts[-1]]
    if readers <= most:
        rate = float(np.interp(readers, [0, *counts], [0, *(rates[count] for count in counts)]))
        return Estimate(rate, rate, rate)
    if len(counts) == 1:
        return Estimate(last, last, last * readers / most)
    fewer, before = counts[-2], rates[counts[-2]]
    alone_s = np.clip((1 / before - 1 / last) / (1 / fewer - 1 / most), 0, most / last)
    likely = 1 / (1 / last - alone_s / most + alone_s / readers)
    growth = np.clip(np.log(last / before) / np.log(most / fewer), 0, 1)
    return Estimate(last, float(likely), float(max(likely, last * (readers / most) ** growth)))


@dataclass(frozen=True)
class Baseline:
    """The baseline's rows of one tier, and those of one workload."""

    rates: pd.DataFrame | None = None
    reads: pd.DataFrame | None = None
    own: pd.DataFrame | None = None

    @classmethod
    def read(cls, results: Path, tier: str | None, workload: str) -> Baseline:
        def rows(kind: type[Row], key: str, value: str | None) -> pd.DataFrame | None:
            table = kind.read(results, "baseline")
            return None if table is None else table[table[key] == value]

        own = rows(WorkloadRate, "workload", workload)
        return cls(rows(Rate, "tier", tier), rows(ReadRate, "tier", tier), own)

    def samples_per_s(self, nodes: int, readers: Readers) -> Estimate | None:
        """What the tier gives from plain files."""
        own = self.own
        # One number of nodes cannot show whether the tier or a node's own link is the limit.
        if own is not None and (len(own) > 1 or nodes in set(own["nodes"])):
            limit = extend(
                dict(zip(map(int, own["nodes"]), own["files_per_s"], strict=True)), nodes
            )
        elif rates := self._files_per_s(readers.file_bytes):
            limit = extend(rates, nodes * readers.per_node)
        else:
            return None
        return Estimate(*(rate / readers.files_per_sample for rate in limit))

    def streamed_per_s(self, nodes: int, sample_bytes: float) -> Estimate | None:
        """What the tier gives from large files, such as a pack's partitions."""
        if self.rates is None or not len(reads := self.rates[self.rates["test"] == "read"]):
            return None
        best = reads.groupby("nodes")["rate"].max()
        limit = extend(dict(zip(map(int, best.index), best, strict=True)), nodes)
        return Estimate(*(rate * 2**20 / sample_bytes for rate in limit))

    def _files_per_s(self, file_bytes: float) -> dict[int, float]:
        """By the number of readers, for plain files of this size."""
        if self.reads is not None and len(plain := self.reads[self.reads["source"] == "files"]):
            return {
                int(rows["nodes"].iloc[0]): _rate_at(rows.sort_values("file_bytes"), file_bytes)
                for _, rows in plain.groupby("nodes")
            }
        if self.rates is None:
            return {}
        readers = self.rates["nodes"] * self.rates["ranks_per_node"]
        # Of several transfer sizes, the best counts.
        tests = self.rates.assign(readers=readers).pivot_table("rate", "readers", "test", "max")
        tests = tests.reindex(columns=["small-read", "read"]).dropna()
        rates = 1 / (1 / tests["small-read"] + file_bytes / 2**20 / tests["read"])
        return dict(zip(map(int, rates.index), rates, strict=True))


def _rate_at(rows: pd.DataFrame, file_bytes: float) -> float:
    """A file's time grows in a line with its size, and beyond the largest in proportion to it."""
    seconds = np.interp(file_bytes, rows["file_bytes"], 1 / rows["files_per_s"])
    return float(1 / seconds / max(1, file_bytes / rows["file_bytes"].max()))
