"""writes_in_turn.py ROOT SEED CALLS: makes random writes beside a second job.

With two tasks, each call is made by one of them while the other waits.
"""

import sys
from pathlib import Path

from lockstep import RANK, RANKS, barrier

from stoker.oracle.clients.random_writes import RandomWrites

# The second job's drafts lie at the top.
client = RandomWrites(Path(sys.argv[1]), sys.argv[2], foreign=("second", ".stoker-draft-"))
for number in range(int(sys.argv[3])):
    client.step(number, RANK, RANKS)
    barrier()
