"""Fails unless Horovod joins all the ranks that were launched, whichever framework it has."""

import importlib.util
import sys

from stoker.errors import StokerError, report_failure
from stoker.runtime.training import ranks

if __name__ == "__main__":
    framework = "tensorflow" if importlib.util.find_spec("tensorflow") else "torch"
    try:
        horovod = importlib.import_module(f"horovod.{framework}")
    except ModuleNotFoundError as error:
        report_failure(
            f"{sys.executable} cannot import {error.name}. Give the Python of your training."
        )
        sys.exit(1)
    horovod.init()
    try:
        ranks.check_world(horovod.size())
    except StokerError as error:
        report_failure(str(error))
        sys.exit(1)
