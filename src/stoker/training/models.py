"""The built-in models."""

from __future__ import annotations

from typing import Any

import tensorflow as tf


def cnn(classes: int) -> Any:
    """Small enough for a laptop, so that its input matters."""
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            tf.keras.Input((28, 28, 3)),
            layers.Conv2D(16, 5, strides=2, activation="relu"),
            layers.Conv2D(32, 3, strides=2, activation="relu"),
            layers.Flatten(),
            layers.Dense(classes),
        ]
    )
