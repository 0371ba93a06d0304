"""Fits straight through, then with a SIGTERM and a restart, or with an argument once more.

Prints each ending.
"""

import json
import os
import signal
import sys

import keras
import numpy as np

import stoker.keras

inputs = np.random.default_rng(0).random((28, 4), "float32")


def batches(start):
    if os.environ.get("KERAS_BACKEND") != "torch":
        import tensorflow as tf

        return (
            tf.data.Dataset.from_tensor_slices((inputs, inputs.sum(1)))
            .batch(4)
            .repeat()
            .skip(start)
        )
    import torch

    rows = [(row, row.sum()) for row in inputs] * 9
    return torch.utils.data.DataLoader(rows[4 * start :], 4)


def fit(folder, seed, signal_at=None):
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    callback = stoker.keras.Checkpoint(folder, "local", monitor="loss", keep=1)
    start, status = callback.restore(model), 0

    def interrupt(batch, logs):
        if callback.progress.step == signal_at:
            os.kill(os.getpid(), signal.SIGTERM)

    interrupter = keras.callbacks.LambdaCallback(on_batch_begin=interrupt)
    callbacks = [interrupter, stoker.keras.Steps(4), callback]
    try:
        model.fit(batches(start), epochs=3, steps_per_epoch=5, callbacks=callbacks, verbose=0)
    except SystemExit as stop:
        status = stop.code
    callback.checkpoints.close()
    weights = [layer.tolist() for layer in model.get_weights()]
    return {"steps": [start, callback.progress.step], "status": status, "weights": weights}


if sys.argv[1:]:
    print(json.dumps([fit("cut", 2)]))
else:
    print(json.dumps([fit("straight", 0), fit("cut", 0, signal_at=6), fit("cut", 1)]))
