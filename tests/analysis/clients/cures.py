"""cures.py JOB: profiles one of starved.py's jobs, and runs the advice's last line as it is.

It runs in an allocation of the test cluster, and prints one JSON object. Every run is cold.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

JOB, SHARED = sys.argv[1], Path(os.environ["SHARED_FS"])
TOP = SHARED / "it's my work"


def run(*words):
    return subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, check=True).stdout.decode()


def write(files):
    for name, content in files:
        (TOP / name).parent.mkdir(parents=True, exist_ok=True)
        (TOP / name).write_bytes(content)


def prepare():
    """Write the job's files, and return its Python."""
    noise = random.Random(0).randbytes
    if JOB == "weights":
        write([("model/weights", noise(1 << 20) * 100)])
    elif JOB == "imports":
        run(sys.executable, "-m", "venv", "--without-pip", TOP / "venv")
        (packages,) = TOP.glob("venv/lib/python*/site-packages")
        modules = {f"m{n}": f"x = {noise(20_000).hex()!r}" for n in range(1200)}
        modules["__init__"] = "\n".join(f"import big.{name}" for name in modules)
        write((packages / f"big/{name}.py", text.encode()) for name, text in modules.items())
        run(sys.executable, "-m", "compileall", "-q", packages)
        return TOP / "venv/bin/python"
    else:
        names = [f"{n % 10}/{n}" for n in range(2000 if JOB == "small-files" else 120)]
        write((f"data/{name}", noise(60_000)) for name in names)
        write([("names", "\n".join(names).encode())])
    return sys.executable


def cold(*words):
    """Return the seconds that a command takes after each node has mounted the file system anew."""
    shutil.rmtree(TOP / "run", ignore_errors=True)
    for pid in Path(os.environ["CLUSTER_STATE"]).glob("n*/pid"):
        on_node = ["nsenter", "--target", pid.read_text().strip(), "--mount", "--net"]
        run(*on_node, "umount", "--lazy", SHARED)
        run(*on_node, "mfsmount", SHARED, "-H", "head", "-o", "mfsnice=0")
    start = time.perf_counter()
    run(*words)
    return time.perf_counter() - start


def rules(profile):
    advice = json.loads(run("stoker", "advise", profile, "--json"))
    return [finding["rule"] for finding in advice["findings"]]


def limit_links():
    limit = ["root", "tbf", "rate", "400mbit", "burst", "1mb", "latency", "50ms"]
    run("tc", "qdisc", "replace", "dev", "br0", *limit)
    if JOB == "checkpoints":
        run(Path(__file__).parents[3] / "scripts/cluster/limit-link", "200mbit")


command = ["srun", "--ntasks=4", prepare(), Path(__file__).with_name("starved.py"), JOB, TOP]
limit_links()
found = {"starved_s": cold(*command)}
cold("stoker", "profile", "--out=before", "--", *command)
advice = run("stoker", "advise", "before")
print(advice, file=sys.stderr)
found["line"] = line = advice.splitlines()[-1]
found["at_most_s"] = json.loads(run("stoker", "advise", "before", "--json"))["saves_at_most_s"]
if "--packs" in line:
    found["with_packing_s"] = cold("bash", "-c", line)
found["cured_s"] = cold("bash", "-c", line)
cold("stoker", "profile", "--out=after", "--", "bash", "-c", line)
print(run("stoker", "advise", "after"), file=sys.stderr)
print(json.dumps(found | {"before": rules("before"), "after": rules("after")}))
