"""The mini-application with checkpoints: none, straight to a tier, or through the burst buffer."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from stoker.errors import StokerError
from stoker.runtime.checkpoint import manifest, trees
from stoker.runtime.checkpoint.checkpoints import Checkpoints
from stoker.runtime.checkpoint.ranks import alone
from stoker.runtime.training import pipeline, ranks, trials
from stoker.runtime.training.miniapp import warm_alexnet

KEEP = 5


def trial(
    paths: list[str],
    small: bool,
    batch: int,
    threads: int,
    steps: int,
    every: int,
    folder: str | None,
    buffer: str | None,
) -> dict[str, Any]:
    files = list(map(Path, paths))
    app = warm_alexnet(files, small, batch)
    state = tf.train.Checkpoint(model=app.model, optimizer=app.optimizer)
    checkpoints = Checkpoints(folder, buffer, keep=KEEP, allgather=alone) if buffer else None
    stalls_s, size_bytes, started_at = [], 0, time.time()
    with checkpoints or contextlib.nullcontext():
        for step, (images, numbers) in zip(range(1, steps + 1), _batches(files, batch, threads)):
            app.step(images, numbers)
            if folder and step % every == 0:
                asked = time.perf_counter()
                saving = (
                    checkpoints.save(step) if checkpoints else _direct(Path(folder), step, every)
                )
                with saving as target:
                    state.write(str(target / "alexnet"))
                    size_bytes = sum(path.stat().st_size for path in target.iterdir())
                stalls_s.append(time.perf_counter() - asked)
        ended_at = time.time()
    if folder:
        ranks.wait_for_drain(Path(folder))
    times = {"started_at": started_at, "ended_at": ended_at, "drained_at": time.time()}
    return {**times, "stalls_s": stalls_s, "size_bytes": size_bytes}


@contextlib.contextmanager
def _direct(folder: Path, step: int, every: int) -> Iterator[Path]:
    """Give a folder for a checkpoint that goes straight to a tier.

    It is synced as the burst buffer's are. The paper's syncfs would wait for other jobs too.
    """
    target = folder / str(step)
    target.mkdir(parents=True)
    yield target
    manifest.sync_and_list(target, shard=0, shards=1, pins=[])
    trees.sync(folder)
    trees.remove(folder / str(step - KEEP * every))


def _batches(files: list[Path], batch: int, threads: int) -> Iterator[Any]:
    """Yield full batches, epoch after epoch."""
    while True:
        has_any = False
        for images, numbers in pipeline.batches(files, batch, threads, prefetch=1):
            if len(numbers) == batch:
                has_any = True
                yield images, numbers
        if not has_any:
            raise StokerError(f"the sample has fewer than {batch} images. Lower checkpoint.batch.")


if __name__ == "__main__":
    trials.serve(trial)
