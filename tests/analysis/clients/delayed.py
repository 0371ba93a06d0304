"""The delays of the timed trainings, which know nothing of Stoker, and their own stopwatch."""

import contextlib
import json
import time

STARTUP_S, BATCH_LOAD_S, STEP_S, SAVE_S = 1.5, 0.16, 0.04, 1.0
EPOCHS, BATCHES, BATCH = 2, 10, 4


def began():
    """Mark the end of the start-up."""
    print(json.dumps({"began_at": time.time()}), flush=True)


@contextlib.contextmanager
def saving():
    start = time.time()
    yield
    print(json.dumps({"save_s": time.time() - start}), flush=True)


class SlowToPickle:
    def __reduce__(self):
        time.sleep(SAVE_S)
        return int, ()
