"""Submits a large save on each of two nodes as the recipe does, and looks as soon as it has a result."""

import os
import subprocess
import sys
import time
from pathlib import Path

import submitit

out = Path(sys.argv[1])
executor = submitit.AutoExecutor(folder=out / ".submitit")
setup = f'srun() {{ stoker run --buffer {out} -- srun "$@"; }}'
executor.update_parameters(timeout_min=10, nodes=2, slurm_setup=[setup])
job = executor.submit(
    lambda: (out / f"{os.environ['SLURM_PROCID']}.pt").write_bytes(os.urandom(20_000_000))
)
job.results()
print("sizes at the result:", [path.stat().st_size for path in out.glob("*.pt")])
while subprocess.check_output(["squeue", "--noheader"]):
    time.sleep(0.2)
print(job.stderr())
