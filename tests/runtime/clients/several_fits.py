"""several_fits.py [plain] [FIT]: fits seven times, and prints how each ended.

It first does so without Stoker if `plain`. It gets SIGTERM in the sixth or the seventh FIT.
"""

import contextlib
import json
import os
import signal
import sys

import keras
import numpy as np

import stoker.keras

inputs = np.linspace(-1, 1, 8, dtype="float32").reshape(8, 1)


def compiled(model=None):
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = model or keras.Sequential([keras.Input((1,)), layer])
    model.compile(keras.optimizers.SGD(0.05, momentum=0.5), "mse")
    return model


def fit(model, slope, callback, epochs=3, at_epoch=lambda epoch: None, at_end=None):
    begun = []

    def begin(epoch, logs):
        begun.append(epoch)
        at_epoch(epoch)

    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_begin=begin, on_epoch_end=at_end),
        callback,
    ]
    with contextlib.suppress(ZeroDivisionError):
        model.fit(inputs, slope * inputs, 2, epochs, 0, callbacks, shuffle=False)
    print(json.dumps({"epochs": len(begun), "weight": float(model.get_weights()[0][0, 0])}))


def script(new_callback, stop_in):
    # Two folds, each with its own model and callback.
    for slope in (2, -3):
        fit(compiled(), slope, new_callback())
    # Two stages of one model, the first of which ends early.
    model, callback = compiled(), new_callback()
    fit(model, 5, callback, epochs=9, at_end=lambda *_: setattr(model, "stop_training", True))
    fit(compiled(model), 7, callback, epochs=2)
    # A trial that fails, and the next ones with the same callback.
    fit(compiled(), 9, callback, at_epoch=lambda epoch: 1 / epoch)

    for number, slope in (("6", -11), ("7", 13)):
        fit(compiled(), slope, callback, at_end=interrupt if number == stop_in else None)


def interrupt(epoch, logs):
    if epoch == 1:
        os.kill(os.getpid(), signal.SIGTERM)


if "plain" in sys.argv:
    script(keras.callbacks.Callback, stop_in=None)
script(lambda: stoker.keras.Checkpoint("run", "local", keep=1), stop_in=sys.argv[-1])
