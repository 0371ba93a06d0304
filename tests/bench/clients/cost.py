"""cost.py COMMAND...: its time and peak memory. A child's peak starts at its parent's size, so
this small process stands between the benchmark and the command."""

import json
import resource
import subprocess
import sys
import time

start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak_kb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps({"seconds": time.perf_counter() - start, "peak_mb": peak_kb / 1000}))
