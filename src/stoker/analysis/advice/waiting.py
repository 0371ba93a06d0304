"""Splits a training's wait for input into its causes, and has a rule for each."""

from dataclasses import dataclass

import numpy as np

from stoker.analysis.advice import concurrency
from stoker.analysis.advice.findings import Finding, Remedy
from stoker.analysis.advice.pace import Pace
from stoker.analysis.advice.training import Training
from stoker.quantities import counted, format_time

_MATTERS, _LEAST_S = 0.1, 0.5
_USUAL_WORKERS = 8
_READERS = """\
# PyTorch
loader = DataLoader(dataset, batch_size, num_workers={count}, persistent_workers=True)
# tf.data
dataset = dataset.map(load, num_parallel_calls={count}).batch(batch_size).prefetch(10)"""
_EPOCH_START_FIX = """\
# PyTorch: keep the workers from one epoch to the next.
loader = DataLoader(dataset, batch_size, num_workers={count}, persistent_workers=True)
# tf.data: shuffle the names, before any file is read, so that the buffer fills at once."""


@dataclass(frozen=True)
class InputWait:
    """The causes of one rank's wait for input. They add up to the whole of it."""

    storage_s: float
    # For each pass's first batch, while workers start and buffers fill.
    loader_start_s: float
    # All else that the loader does: decoding, augmenting and collating.
    decoding_s: float
    readers: int

    @property
    def total_s(self) -> float:
        return self.storage_s + self.loader_start_s + self.decoding_s


def split(training: Training, pace: Pace) -> InputWait:
    """Storage gets the time that the average reader spent in calls and page faults.

    Faster storage could shorten the wait by that much, and by no more.
    """
    rank, workers = pace.process.rank, int(pace.waits.workers.max())
    reads = training.reads(rank)
    reads = reads[reads.read_end_s > pace.start_s]
    readers = concurrency.average_readers(training, reads, workers)
    faults = training.faults(rank)
    faults = faults[(faults.start_s + faults.end_s) / 2 > pace.start_s]
    own = faults[faults.pid == pace.process.pid]
    # A step may touch a mapping itself, outside any loader.
    inside_s = pace.waited_by(own.end_s.to_numpy()) - pace.waited_by(own.start_s.to_numpy())
    wait_s = pace.wait_s + float(np.maximum(own.blocked_s - inside_s, 0).sum())
    storage_s = min(wait_s, float(reads.busy_s.sum() / readers + faults.blocked_s.sum()))
    start_s = min(wait_s - storage_s, float(pace.first_batch_waits_s().sum()))
    return InputWait(storage_s, start_s, wait_s - storage_s - start_s, readers)


def causes(wait: InputWait) -> str:
    return (
        f"Of that wait, storage took {format_time(wait.storage_s)}, decoding "
        f"{format_time(wait.decoding_s)} and starting the loader {format_time(wait.loader_start_s)}."
    )


def readers_fix(wanted: int, present: int, cores: int | None) -> str:
    """Return the lines that set the readers. They never exceed the rank's cores."""
    if cores is None or wanted <= cores:
        return _READERS.format(count=wanted)
    said = f"# A rank has {counted(cores, 'core')}."
    if present >= cores:
        return f"{said} More readers need more cores: under Slurm, raise --cpus-per-task first."
    return f"{said}\n{_READERS.format(count=cores)}"


def _worst(training: Training) -> tuple[Pace, InputWait] | None:
    training.sidecars()
    paces = [pace for pace in training.paces if pace.knows_waits]
    worst = max(paces, key=lambda pace: pace.wait_s, default=None)
    return (worst, split(training, worst)) if worst else None


def _matters(seconds: float, pace: Pace) -> bool:
    return seconds >= max(_LEAST_S, _MATTERS * pace.training_s)


def _waited(pace: Pace, wait: InputWait) -> str:
    share = min(wait.total_s / max(pace.training_s, 1e-9), 1)
    return f"Rank {pace.process.rank} waited for input for {share:.0%} of its training."


def slow_decoding(training: Training) -> Finding | None:
    if not (found := _worst(training)):
        return None
    pace, wait = found
    # Between them, two causes may matter where neither does alone.
    is_main = wait.decoding_s > wait.storage_s and _matters(wait.decoding_s + wait.storage_s, pace)
    if not (is_main or _matters(wait.decoding_s, pace)):
        return None
    workers = int(pace.waits.workers.max()) or (wait.readers if wait.readers > 1 else 0)
    fix = readers_fix(max(2 * workers, _USUAL_WORKERS), workers, training.cores(pace.process))
    return Finding(
        rule="slow-decoding",
        evidence=(
            f"{_waited(pace, wait)} {causes(wait)} Faster storage cannot shorten the decoding, "
            f"which ran on {counted(max(workers, 1), 'reader')}."
        ),
        fix=f"{fix}\n# Or do less for each sample: store smaller images, or augment on the GPU.",
        cost_s=wait.decoding_s,
        figures={"readers": max(workers, 1), "decoding_s": wait.decoding_s},
    )


def slow_storage(training: Training) -> Finding | None:
    if not (found := _worst(training)):
        return None
    pace, wait = found
    is_main = wait.storage_s >= wait.decoding_s and _matters(wait.decoding_s + wait.storage_s, pace)
    if not (is_main or _matters(wait.storage_s, pace)):
        return None
    evidence, figures = f"{_waited(pace, wait)} {causes(wait)}", {"storage_s": wait.storage_s}
    data = training.data[~training.data.is_served]
    if paths := [training.job.paths[file] for file in data.file[training.is_shared(data)].unique()]:
        remedy = Remedy(cache=training.roots(paths))
        fix = "# Each byte then leaves the shared file system once for the job."
        return Finding("slow-storage", evidence, fix, wait.storage_s, figures, remedy=remedy)
    evidence += " The samples come from local storage or from the store already."
    fix = readers_fix(max(2 * wait.readers, 4), wait.readers, training.cores(pace.process))
    return Finding("slow-storage", evidence, fix, wait.storage_s, figures)


def slow_epoch_start(training: Training) -> Finding | None:
    if not (found := _worst(training)):
        return None
    pace, wait = found
    starts = pace.first_batch_waits_s()
    cost_s = min(float(starts.iloc[1:].sum()), wait.loader_start_s)
    if not _matters(cost_s, pace):
        return None
    workers = max(int(pace.waits.workers.max()), 1)
    return Finding(
        rule="slow-epoch-start",
        evidence=(
            f"Rank {pace.process.rank} made {counted(len(starts), 'pass')} over its data. The "
            f"later ones waited {format_time(cost_s)} in all for their loader to start."
        ),
        fix=_EPOCH_START_FIX.format(count=min(workers, training.cores(pace.process) or workers)),
        cost_s=cost_s,
        figures={"passes": len(starts)},
    )
