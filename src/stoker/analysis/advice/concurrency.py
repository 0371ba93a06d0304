"""Counts the threads and workers of a rank that read at the same time."""

import numpy as np
import pandas as pd

from stoker.analysis.advice.training import Training


def average_readers(training: Training, reads: pd.DataFrame, workers: int) -> int:
    """Return the number among which the time inside calls was shared."""
    if reads.empty:
        return max(workers, 1)
    # A file's first visit is timed exactly, however many epochs read it again.
    visits = reads.dropna(subset=["open_start_s", "close_start_s"])
    open_at_once = most_at_once(
        visits.open_start_s, visits.close_start_s, np.ones(len(visits), int)
    )
    counted = readers(training, reads)
    return max(min(counted, open_at_once) if len(visits) else counted, workers)


def readers(training: Training, data: pd.DataFrame) -> int:
    """Return the number of threads that read at the same time.

    A pool may pass one task among many threads, and workers may be replaced each epoch, so the
    recorder's count is an upper bound. The files' times can prove it too high or too low.
    """
    begun = data.open_start_s.fillna(data.read_start_s)
    overlap = most_at_once(begun, data.read_end_s, np.ones(len(data), int))
    if overlap == 1:
        return 1
    processes = data.groupby("log").agg(start=("read_start_s", "min"), end=("read_end_s", "max"))
    threads = []
    for _, own in data.groupby("log"):
        process = training.job.sidecars[own.log.iloc[0]]
        reading, folders = process.reading if process else {}, set(training.folders(own.file))
        threads.append(max((reading[f].threads for f in folders if f in reading), default=1))
    counted = most_at_once(processes.start, processes.end, np.array(threads))
    # The times of a file that is read in several epochs span them all.
    return max(counted, overlap) if (data.opens <= 1).all() else counted


def most_at_once(starts: pd.Series, ends: pd.Series, weights: np.ndarray) -> int:
    order = np.argsort(np.concatenate([ends, starts]), kind="stable")
    return int(np.concatenate([-weights, weights])[order].cumsum().max(initial=1))
