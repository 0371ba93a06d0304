"""Times PyTorch's DataLoader, which Lightning and Hugging Face use too, and torch.save."""

from __future__ import annotations

import functools
import sys
from typing import Any

from stoker.runtime.timing import reports, subset
from stoker.runtime.timing.reports import Pass

_PASS = "_stoker_pass"


def time_loaders(module: Any) -> None:
    start, fetch = module.DataLoader.__iter__, module._BaseDataLoaderIter.__next__

    @functools.wraps(start)
    def timed_start(loader: Any) -> Any:
        if _is_compiling() or not (current := _new_pass(loader)):
            return start(loader)
        iterator = current.timed(lambda: start(loader), is_batch=False)
        _attach(iterator, current)
        return iterator

    @functools.wraps(fetch)
    def timed_fetch(iterator: Any) -> Any:
        current = None if _is_compiling() else vars(iterator).get(_PASS)
        return current.timed(lambda: fetch(iterator)) if current else fetch(iterator)

    module.DataLoader.__iter__, module._BaseDataLoaderIter.__next__ = timed_start, timed_fetch
    if subset.current():
        _thin_loaders(module.DataLoader)


def _thin_loaders(loader_class: Any) -> None:
    indices = loader_class._index_sampler.fget

    def thinned(loader: Any) -> Any:
        has_batches = loader.batch_sampler is not None
        return subset.thin_batches(indices(loader)) if has_batches else indices(loader)

    loader_class._index_sampler = property(thinned)


def _is_compiling() -> bool:
    """torch.compile would try to trace the timing too, and warn that it cannot."""
    compiler = getattr(sys.modules["torch"], "compiler", None)
    return bool(compiler and hasattr(compiler, "is_compiling") and compiler.is_compiling())


@reports.guarded
def _new_pass(loader: Any) -> Pass | None:
    torch = sys.modules["torch"]
    if not reports.is_watched() or torch.utils.data.get_worker_info():
        return None
    batch_size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
    # A script may make its loader anew for each epoch, but seldom its dataset.
    name = f"{type(loader.dataset).__name__} {_size(loader.dataset)} {batch_size}"
    return Pass(name, torch.is_grad_enabled(), loader.num_workers, batch_size)


def _size(dataset: Any) -> int | None:
    """An iterable dataset's `__len__` may be slow or may fail, so only the others are asked."""
    is_iterable = isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset)
    try:
        return None if is_iterable else len(dataset)
    except (TypeError, NotImplementedError):
        return None


@reports.guarded
def _attach(iterator: Any, current: Pass) -> None:
    if hasattr(iterator, "__dict__"):
        vars(iterator)[_PASS] = current


def time_saves(module: Any) -> None:
    module.save = reports.timed_save(module.save)
