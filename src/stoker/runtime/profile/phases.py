"""The kinds of a counters file's `Phase` entries, which have a start, an end and three numbers."""

from enum import IntEnum


class Phase(IntEnum):
    IMPORT = 0
    # A framework's own function that saves a model.
    SAVE = 1
    # A wait for a loader. `number` counts the passes over a loader, `count` is the batch's samples
    # or 0 if none came, and `detail` is the loader's workers.
    TRAINING_INPUT = 2
    EVALUATION_INPUT = 3
    # A file from its opening to its close. `count` is 1 under `stoker run --buffer`, and `detail`
    # is the nanoseconds inside calls.
    WRITING = 4
    # A file's first mapping. `count` is the file's size.
    MAPPING = 5
    # `count` major page faults, for which the process was blocked for `detail` nanoseconds.
    FAULTS = 6
    # A call of a compiler, which `number` names.
    COMPILE = 7


class Compiler(IntEnum):
    # A program such as gcc or nvcc, whoever started it.
    OTHER = 0
    TORCH = 1
    EXTENSION = 2
    TRITON = 3
    JAX = 4
    NUMBA = 5
