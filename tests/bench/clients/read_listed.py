"""read_listed.py ROOT LISTING COUNT: reads so many of the listed files, as `stoker run`'s command.

Prints when the first had arrived, and the peak memory of the run's agent.
"""

import itertools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path


def child(parent: int, name: str) -> int:
    return int(subprocess.check_output(["pgrep", f"--parent={parent}", "--exact", name]))


root, listing, count = sys.argv[1:]
first_at = None
with Path(listing).open() as names:
    for name in itertools.islice(names, int(count)):
        with Path(root, name[:-1]).open("rb", buffering=0) as file:
            file.read()
        first_at = first_at or time.time()
agent = child(child(os.getppid(), "stoker-leader"), "stoker-native")
(peak_kb,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{agent}/status").read_text())
print(json.dumps({"first_at": first_at, "agent_mb": int(peak_kb) / 1000}))
