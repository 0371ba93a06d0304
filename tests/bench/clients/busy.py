"""Keeps one core busy at random, in bursts and pauses of up to 8 s, until it is ended."""

import random
import time

rng = random.Random(0)
while True:
    end = time.monotonic() + rng.uniform(0, 8)
    while time.monotonic() < end:
        pass
    time.sleep(rng.uniform(0, 8))
