"""Trains a built-in model with TensorFlow and Horovod."""

from __future__ import annotations

import argparse
import hashlib
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

import horovod.tensorflow as hvd
import tensorflow as tf

from stoker import steps
from stoker.errors import StokerError, notice
from stoker.training import MODELS, images, models

LEARNING_RATE = 0.003


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stoker.training", description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", choices=MODELS, default=MODELS[0])
    parser.add_argument("--batch", type=int, default=32, help="on each rank")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--duration", type=float, default=math.inf, help="in seconds")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    try:
        join_ranks()
        train(options)
    except (StokerError, OSError, tf.errors.OpError) as error:
        notice(" ".join(str(getattr(error, "message", error)).split()))
        sys.exit(1)


def join_ranks() -> None:
    hvd.init()
    launched = int(os.environ.get("WORLD_SIZE", hvd.size()))
    if hvd.size() != launched:
        raise StokerError(
            f"MPI joined {hvd.size()} of {launched} ranks. Set the site's `mpi` to a value from "
            "`srun --mpi=list` that the training's MPI supports."
        )
    if gpus := tf.config.list_physical_devices("GPU"):
        tf.config.set_visible_devices(gpus[hvd.local_rank() % len(gpus)], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(
        int(os.environ.get("OMP_NUM_THREADS", "0"))
    )


def train(options: argparse.Namespace) -> None:
    tf.config.experimental.enable_op_determinism()
    # Ranks start from different weights, so equal ones at the end prove the broadcast.
    tf.keras.utils.set_random_seed(options.seed + hvd.rank())
    found = images.find(options.data)
    model = getattr(models, options.model)(found.classes)
    hvd.broadcast_variables(model.variables, root_rank=0)
    side, train_step = model.input_shape[1], make_step(model)
    deadline, out_of_time = math.inf, False
    for epoch in range(options.epochs):
        seed = options.seed * 1_000_003 + epoch
        own = images.shard(found.train, hvd.rank(), hvd.size(), options.batch, seed)
        for pixels, labels in steps.timed(images.batches(own, options.batch, side), options.batch):
            out_of_time = train_step(pixels, labels, tf.constant(float(time.time() > deadline)))
            deadline = min(deadline, time.time() + options.duration)
            if out_of_time:
                break
        if out_of_time:
            break
    figures: dict[str, float | str] = {"weights": digest(model)}
    if found.validation and not out_of_time:
        figures["val_accuracy"] = accuracy(model, found.validation, options.batch)
    steps.note(**figures)
    print(f"rank {hvd.rank()} of {hvd.size()}:", *(f"{k}={v}" for k, v in figures.items()))


def make_step(model: Any) -> Any:
    optimizer = tf.keras.optimizers.legacy.Adam(LEARNING_RATE * math.sqrt(hvd.size()))
    loss_of = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def step(pixels: Any, labels: Any, out_of_time: Any) -> Any:
        """Return whether any rank is out of time, so that all stop at the same step."""
        with tf.GradientTape() as tape:
            loss = loss_of(labels, model(pixels, training=True))
        gradients = tape.gradient(loss, model.trainable_variables)
        # As one group, they are summed in the same order in every run.
        *averages, votes = hvd.grouped_allreduce([*gradients, out_of_time], op=hvd.Average)
        optimizer.apply_gradients(zip(averages, model.trainable_variables))
        return votes > 0

    return tf.function(step)


def accuracy(model: Any, samples: list[images.Sample], batch: int) -> float:
    own, right = samples[hvd.rank() :: hvd.size()], 0
    for pixels, labels in images.batches(own, batch, model.input_shape[1]) if own else []:
        right += int((model(pixels).numpy().argmax(axis=1) == labels.numpy()).sum())
    return float(hvd.allreduce(tf.constant(right), op=hvd.Sum)) / len(samples)


def digest(model: Any) -> str:
    return hashlib.sha256(b"".join(w.tobytes() for w in model.get_weights())).hexdigest()[:16]


if __name__ == "__main__":
    main()
