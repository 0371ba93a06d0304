"""Times how long a step of Keras's `fit` waits for tf.data.

The step fetches its batch inside its graph. So while Keras traces that graph, the fetch gets a call
back into Python on either side. `tf.timestamp` would be cheaper, but fails in deterministic mode.
"""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

from stoker.runtime.timing import keras_fit, reports


def time_iterators(module: Any) -> None:
    for name in "_next_internal", "get_next_as_optional":
        setattr(module.OwnedIterator, name, _timed(getattr(module.OwnedIterator, name)))


def _timed(fetch: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(fetch)
    def timed_fetch(iterator: Any) -> Any:
        current = keras_fit.current_pass()
        if not (current and reports.is_watched()):
            return fetch(iterator)
        tf = sys.modules["tensorflow"]
        if tf.executing_eagerly():
            return current.timed(lambda: fetch(iterator))
        if (asked := _add_asking(tf)) is None:
            return fetch(iterator)
        with tf.control_dependencies([asked]):
            batch = fetch(iterator)
        timed = _add_receiving(tf, asked, batch)
        return batch if timed is None else timed

    return timed_fetch


@reports.guarded
def _add_asking(tf: Any) -> Any:
    with tf.device("CPU:0"):
        return tf.numpy_function(_now_ns, [], tf.int64, name="stoker_asked")


@reports.guarded
def _add_receiving(tf: Any, asked: Any, batch: Any) -> Any:
    """Return the batch, which the step can then use only once its arrival has been noted."""
    if isinstance(batch, tf.experimental.Optional):
        samples = tf.cond(batch.has_value(), lambda: _samples(tf, batch.get_value()), lambda: 0)
    else:
        samples = _samples(tf, batch)
    with tf.device("CPU:0"):
        noted = tf.numpy_function(_received, [asked, samples], tf.int64, name="stoker_received")
    with tf.control_dependencies([noted]):
        return tf.nest.map_structure(lambda x: tf.identity(x) if _is_dense(tf, x) else x, batch)


def _is_dense(tf: Any, part: Any) -> bool:
    return isinstance(part, tf.Tensor)


def _samples(tf: Any, batch: Any) -> Any:
    parts = [
        part for part in tf.nest.flatten(batch) if _is_dense(tf, part) and part.shape.rank != 0
    ]
    parts = parts or [p for p in tf.nest.flatten(batch, expand_composites=True) if _is_dense(tf, p)]
    # A part whose rank is unknown while tracing may turn out to be a scalar.
    return tf.concat([tf.shape(parts[0]), [1]], 0)[0]


def _now_ns() -> int:
    return time.time_ns()


def _received(asked_ns: Any, samples: Any) -> int:
    if current := keras_fit.current_pass():
        current.waited(int(asked_ns), int(samples))
    return 0
