"""Times the compilers that a training calls while it runs."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

from stoker.runtime.profile import library
from stoker.runtime.profile.phases import Compiler, Phase
from stoker.runtime.timing import reports

# By module, the function that every compilation passes through.
_ENTRIES = {
    "torch._dynamo.convert_frame": (Compiler.TORCH, "_compile"),
    # A backward pass is compiled when it first runs.
    "torch._inductor.compile_fx": (Compiler.TORCH, "_compile_fx_inner"),
    "torch.utils.cpp_extension": (Compiler.EXTENSION, "_jit_compile"),
    "triton.compiler.compiler": (Compiler.TRITON, "compile"),
    "jax._src.compiler": (Compiler.JAX, "compile_or_get_cached"),
    "numba.core.compiler": (Compiler.NUMBA, "compile_extra"),
}

_thread = threading.local()


def time_compiling(module: Any) -> None:
    """A release that lacks the function is left alone. The programs that it starts still show."""
    compiler, name = _ENTRIES[module.__name__]
    if hasattr(module, name):
        setattr(module, name, _timed(compiler, getattr(module, name)))


def _timed(compiler: Compiler, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if getattr(_thread, "is_compiling", False):
            return function(*arguments, **options)
        _thread.is_compiling, start_ns = True, time.time_ns()
        try:
            return function(*arguments, **options)
        finally:
            _thread.is_compiling = False
            _compiled(compiler, start_ns)

    return call


@reports.guarded
def _compiled(compiler: Compiler, start_ns: int) -> None:
    library.note_phase(Phase.COMPILE, start_ns, time.time_ns(), compiler)
