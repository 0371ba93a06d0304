"""Follows the epochs of Keras's `fit`, and times its saves and the input that it reads in Python.

With TensorFlow the input is read inside a graph, which tf_data.py times.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from stoker.runtime.timing import reports
from stoker.runtime.timing.reports import Pass

# Their steps run on other machines, which cannot call back into this Python.
_REMOTE_STRATEGIES = ("TPU", "ParameterServer")

# The passes that have begun and not ended. A validation lies inside its epoch.
_passes: list[Pass] = []


def current_pass() -> Pass | None:
    return _passes[-1] if _passes else None


def follow_epochs(module: Any) -> None:
    """Hook the list of callbacks. One more callback in it would change how Keras runs the rest."""
    callbacks = getattr(module, "CallbackList", None)
    if callbacks is None or hasattr(callbacks.on_epoch_begin, "_is_followed"):
        return
    hooks = {"on_epoch_begin": _begin_epoch, "on_epoch_end": _end_epoch}
    hooks |= {"on_test_begin": _begin_evaluation, "on_test_end": _end_evaluation}
    hooks |= {"on_predict_begin": _begin_evaluation, "on_predict_end": _end_evaluation}
    for name, hook in hooks.items():
        setattr(callbacks, name, _preceded(getattr(callbacks, name), hook))
    callbacks.on_epoch_begin._is_followed = True


def _preceded(method: Callable[..., Any], hook: Callable[[Any], None]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(callbacks: Any, *arguments: Any, **options: Any) -> Any:
        if reports.is_watched():
            hook(callbacks)
        return method(callbacks, *arguments, **options)

    return call


def _is_local(callbacks: Any) -> bool:
    strategy = getattr(getattr(callbacks, "model", None), "distribute_strategy", None)
    return not type(strategy).__name__.startswith(_REMOTE_STRATEGIES)


@reports.guarded
def _begin_epoch(callbacks: Any) -> None:
    _passes[:] = [Pass("fit", is_training=True)] if _is_local(callbacks) else []


def _end_epoch(_: Any) -> None:
    _passes.clear()


@reports.guarded
def _begin_evaluation(callbacks: Any) -> None:
    if _is_local(callbacks):
        _passes.append(Pass("evaluate", is_training=False))


def _end_evaluation(_: Any) -> None:
    del _passes[-1:]


def time_iterators(module: Any) -> None:
    """Keras 3 yields each step's number with the iterator that its batches come from."""
    owner = module.EpochIterator
    # Its early versions yield the batches themselves.
    has_iterators = hasattr(owner, "_enumerate_iterator")
    name = "_enumerate_iterator" if has_iterators else "enumerate_epoch"
    enumerate_steps = getattr(owner, name)

    @functools.wraps(enumerate_steps)
    def timed_steps(*arguments: Any, **options: Any) -> Iterator[Any]:
        found = enumerate_steps(*arguments, **options)
        if type(arguments[0]).__name__.startswith("TF"):
            return found  # type: ignore[no-any-return]
        return _with_timed_batches(found) if has_iterators else _TimedIterator(found)

    setattr(owner, name, timed_steps)


def _with_timed_batches(steps: Iterator[Any]) -> Iterator[Any]:
    """Only the first step is slow to come, since it starts the loader."""
    current = current_pass()
    start: Callable[[], list[Any]] = functools.partial(list, itertools.islice(steps, 1))
    first = current.timed(start, is_batch=False) if current else start()
    for *numbers, batches in itertools.chain(first, steps):
        yield (*numbers, _TimedIterator(batches))


class _TimedIterator:
    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator

    def __iter__(self) -> _TimedIterator:
        return self

    def __next__(self) -> Any:
        if current := current_pass():
            return current.timed(self._iterator.__next__)
        return next(self._iterator)


def time_saves(module: Any) -> None:
    for name in "save", "save_weights":
        setattr(module.Model, name, reports.timed_save(getattr(module.Model, name)))
