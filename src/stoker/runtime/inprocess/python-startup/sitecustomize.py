"""Hands a job's frameworks to Stoker's hooks once the job imports them, and times its imports.

The recorder, and the library under `--buffer`, put this folder on the path of each Python that starts.
That Python may be older than 3.9 and may be no training at all, so this file has old syntax and
imports nothing new.
"""

import _thread
import os
import sys
import time

_HERE = os.path.dirname(__file__)  # noqa: PTH120
# Each framework's module, with the module of stoker.runtime.timing and the function that time it.
_TIMERS = {
    "torch.serialization": ("pytorch", "time_saves"),
    "torch.utils.data.dataloader": ("pytorch", "time_loaders"),
    "tensorflow.python.data.ops.iterator_ops": ("tf_data", "time_iterators"),
    "keras.callbacks": ("keras_fit", "follow_epochs"),
    "keras.src.callbacks": ("keras_fit", "follow_epochs"),
    "tf_keras.src.callbacks": ("keras_fit", "follow_epochs"),
    "keras.src.trainers.epoch_iterator": ("keras_fit", "time_iterators"),
    "keras.engine.training": ("keras_fit", "time_saves"),
    "keras.src.engine.training": ("keras_fit", "time_saves"),
    "tf_keras.src.engine.training": ("keras_fit", "time_saves"),
    "keras.src.models.model": ("keras_fit", "time_saves"),
    "torch._dynamo.convert_frame": ("compilers", "time_compiling"),
    "torch._inductor.compile_fx": ("compilers", "time_compiling"),
    "torch.utils.cpp_extension": ("compilers", "time_compiling"),
    "triton.compiler.compiler": ("compilers", "time_compiling"),
    "jax._src.compiler": ("compilers", "time_compiling"),
    "numba.core.compiler": ("compilers", "time_compiling"),
}
_IS_TIMED = bool(os.environ.get("STOKER_STEP_TIMING"))
# The same for all hooks, with modules of stoker.runtime.
_HOOKS = {name: ("timing." + it[0], it[1]) for name, it in _TIMERS.items() if _IS_TIMED}
if "STOKER_BUFFER_0_REAL" in os.environ:
    _HOOKS["safetensors._safetensors_rust"] = ("safetensors_saves", "rename_visibly")
# Shorter imports are added up, so that a small program never loads Stoker's modules.
_REPORTED_NS = 100_000_000


def _call(module: str, function: str, *arguments: object) -> None:
    """Call into stoker.runtime. A failure costs only the hooks."""
    package = os.path.dirname(_HERE)  # noqa: PTH120
    sys.path.insert(0, package)
    try:
        found = __import__("stoker.runtime." + module, fromlist=[function])
        getattr(found, function)(*arguments)
    except Exception as error:  # noqa: BLE001
        _HOOKS.clear()
        if module != "timing.reports":
            loss = "steps are not timed" if "timing" in module else "safetensors is not buffered"
            print(f"stoker: warning: {loss}: {error!r}.", file=sys.stderr)
    finally:
        sys.path.remove(package)


def _watch_imports() -> None:
    machinery = sys.modules["_frozen_importlib"]
    load, main_thread = machinery._find_and_load, _thread.get_ident()
    is_importing, unreported_ns = False, 0

    def find_and_load(name: str, *rest: object) -> object:
        nonlocal is_importing, unreported_ns
        is_new = name not in sys.modules
        is_outermost = (
            _IS_TIMED and is_new and not is_importing and _thread.get_ident() == main_thread
        )
        if is_outermost:
            is_importing, start_ns = True, time.time_ns()
        try:
            module = load(name, *rest)
            if is_new and name in _HOOKS:
                _call(*_HOOKS.pop(name), module)
            if is_outermost:
                unreported_ns += time.time_ns() - start_ns
                if unreported_ns >= _REPORTED_NS:
                    _call("timing.reports", "imported", unreported_ns)
                    unreported_ns = 0
            return module
        finally:
            if is_outermost:
                is_importing = False

    # Tracebacks and warnings leave out the frames of that file, so they read as they did.
    find_and_load.__code__ = find_and_load.__code__.replace(co_filename=load.__code__.co_filename)
    machinery._find_and_load = find_and_load


def _leave_the_path() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    first, _, rest = os.environ.get("PYTHONPATH", "").partition(":")
    if first == _HERE and rest:
        os.environ["PYTHONPATH"] = rest
    elif first == _HERE:
        del os.environ["PYTHONPATH"]


_leave_the_path()
if sys.version_info >= (3, 9) and hasattr(sys.modules["_frozen_importlib"], "_find_and_load"):
    _watch_imports()
    if "STOKER_SUBSET" in os.environ:
        _call("timing.subset", "thin_listings")
# Now the user's own runs. If there is none, Python takes the ImportError as it always does.
del sys.modules["sitecustomize"]
import sitecustomize  # noqa: F401
