"""Trains a built-in model with TensorFlow and Horovod."""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import math
import os
import statistics
import sys
import time
from collections.abc import Iterable
from typing import Any

import horovod.tensorflow as hvd
import tensorflow as tf

from stoker.errors import StokerError, report_failure
from stoker.runtime import steps
from stoker.runtime.timing import subset
from stoker.runtime.training import (
    MODELS,
    PREFETCHED_BATCHES,
    SYNCHRONOUS_MODELS,
    images,
    model_setup,
    ranks,
)

_AVERAGED_LOSSES = 5


def main() -> None:
    parser = ranks.make_parser("stoker.runtime.training", __doc__)
    parser.add_argument("--model", choices=MODELS, default=MODELS[0])
    parser.add_argument("--small", action="store_true", help="fewer and narrower layers")
    options = parser.parse_args()
    subset.thin_listings()
    try:
        join_ranks()
        train(options)
    except (StokerError, OSError, tf.errors.OpError) as error:
        report_failure(" ".join(str(getattr(error, "message", error)).split()))
        sys.exit(1)


def join_ranks() -> None:
    hvd.init()
    if gpus := tf.config.list_physical_devices("GPU"):
        own = gpus[hvd.local_rank() % len(gpus)]
        tf.config.set_visible_devices(own, "GPU")
        tf.config.experimental.set_memory_growth(own, True)
    threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    asked = int(os.environ.get("STOKER_GPUS_PER_NODE", "0"))
    # A site that binds each task to a GPU shows it only that one.
    has_gpu = len(gpus) == 1 or len(gpus) >= min(asked, hvd.local_size())
    joined, with_gpu = hvd.allreduce(tf.constant([1, int(has_gpu)]), op=hvd.Sum).numpy()
    ranks.check_world(int(joined))
    ranks.check_gpus(asked, int(with_gpu), int(joined))
    probe = tf.ones(ranks.PROBE_FLOATS)
    library = collective_library(uses_gpu=bool(gpus))
    ranks.note_collective(library, hvd.size(), lambda: hvd.allreduce(probe)[0].numpy())


def collective_library(uses_gpu: bool) -> str:
    if uses_gpu and hvd.nccl_built():
        return f"NCCL {hvd.nccl_built()}"
    if not hvd.mpi_enabled():
        return "Gloo"
    # Horovod's library leads to the MPI that it was linked with.
    version, length = ctypes.create_string_buffer(1 << 14), ctypes.c_int()
    hvd.mpi_ops._basics.MPI_LIB_CTYPES.MPI_Get_library_version(version, ctypes.byref(length))
    return version.value.decode(errors="replace")


def train(options: argparse.Namespace) -> None:
    if options.model == "cnn":
        # For the other models this would cost speed.
        tf.config.experimental.enable_op_determinism()
    # Ranks start from different weights, so equal ones at the end prove the broadcast.
    tf.keras.utils.set_random_seed(options.seed + hvd.rank())
    setup = model_setup.prepare(options.model, options.data, options.small)
    hvd.broadcast_variables([v for model in setup.models for v in model.variables], root_rank=0)
    usual = 0 if options.model in SYNCHRONOUS_MODELS else PREFETCHED_BATCHES
    prefetch = usual if options.prefetch is None else options.prefetch

    def batches(samples: list[images.Sample]) -> Any:
        return images.batches(samples, options.batch, setup.load, options.threads, prefetch)

    train_step, losses = make_step(setup, in_fixed_order=options.model == "cnn"), []
    deadline, out_of_time = math.inf, False
    for epoch in range(options.epochs):
        seed = options.seed * 1_000_003 + epoch
        own = images.shard(setup.files.train, hvd.rank(), hvd.size(), options.batch, seed)
        for inputs, targets in steps.timed(batches(own), options.batch):
            loss, votes = train_step(inputs, targets, tf.constant(float(time.time() > deadline)))
            losses.append(float(loss))
            deadline = min(deadline, time.time() + options.duration)
            if out_of_time := bool(votes):
                break
        if out_of_time:
            break
    span = max(1, min(_AVERAGED_LOSSES, len(losses) // 2))
    figures: dict[str, float | str] = {
        "weights": digest(setup.models),
        "first_loss": statistics.fmean(losses[:span]),
        "last_loss": statistics.fmean(losses[-span:]),
    }
    if setup.classifies and (held_out := setup.files.validation) and not out_of_time:
        own = held_out[hvd.rank() :: hvd.size()]
        correct = count_correct(setup.models[0], batches(own) if own else [])
        figures["val_accuracy"] = correct / len(held_out)
    steps.note(**figures)
    print(f"rank {hvd.rank()} of {hvd.size()}:", *(f"{k}={v}" for k, v in figures.items()))


def make_step(setup: model_setup.ModelSetup, in_fixed_order: bool) -> Any:
    # Adam's rate grows with the square root of the global batch.
    optimizer = tf.keras.optimizers.legacy.Adam(setup.learning_rate * math.sqrt(hvd.size()))

    def step(inputs: Any, targets: Any, out_of_time: Any) -> Any:
        """Return the loss, and whether any rank is out of time, so that all stop together."""
        with tf.GradientTape(persistent=len(setup.models) > 1) as tape:
            losses = setup.losses(inputs, targets)
        weights = [model.trainable_variables for model in setup.models]
        gradients = [g for loss, own in zip(losses, weights) for g in tape.gradient(loss, own)]
        shared = [*gradients, losses[0], out_of_time]
        if in_fixed_order:
            *averages, loss, votes = hvd.grouped_allreduce(shared, op=hvd.Average)
        else:
            # Each starts as soon as it is ready, beside the rest of the backward pass.
            *averages, loss, votes = (hvd.allreduce(item, op=hvd.Average) for item in shared)
        optimizer.apply_gradients(zip(averages, (weight for own in weights for weight in own)))
        return loss, votes > 0

    return tf.function(step)


def count_correct(model: Any, batches: Iterable[Any]) -> float:
    correct = sum(int((model(x).numpy().argmax(axis=1) == y.numpy()).sum()) for x, y in batches)
    return float(hvd.allreduce(tf.constant(correct), op=hvd.Sum))


def digest(models: Iterable[Any]) -> str:
    """Hash the trainable weights, to show that the ranks ended with the same model."""
    weights = (weight.numpy() for model in models for weight in model.trainable_variables)
    return hashlib.sha256(b"".join(weight.tobytes() for weight in weights)).hexdigest()[:16]


if __name__ == "__main__":
    main()
