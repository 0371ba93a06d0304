"""The halves of cluster.py's benchmarks that run in an allocation. Each prints one JSON object."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

from harness import MOUNT, interleave, run, run_json, seconds

SHARED, SCRATCH = Path(os.environ["SHARED_FS"]), os.environ["LOCAL_SCRATCH"]
PACK, STATS = SHARED / "pack", Path(os.environ["CLUSTER_STATE"], "stats.json")
STORE = ["stoker", "run", f"--mount={PACK}:{MOUNT}", f"--local={SCRATCH}", f"--stats={STATS}"]
STORE += ["--stage-first"]


def on(host):
    return ["srun", "--overlap", "--nodes=1", "--ntasks=1", f"--nodelist={host}"]


def lines(*words):
    return [json.loads(line) for line in run(*words).splitlines()]


def remote(readbench, folder, listing, bare):
    run("stoker", "pack", folder, "-o", PACK, "--codec=none", "--partition-size=32M")
    # With room only for the index, n1 reads everything from n2.
    run(*on("n1"), "mount", "-t", "tmpfs", "-o", "size=640k", "none", SCRATCH)
    peak = "grep VmHWM /proc/$(pgrep --ns $$ --nslist uts -x stoker-native)/status | tr -dc 0-9"
    script = f"""sync; "$@"; {" ".join(on("n2"))} sh -c '{peak}'"""

    def store():
        reading = [*on("n1"), readbench, MOUNT, listing, 1]
        rates, peak_kb = lines(*STORE, "sh", "-c", script, "sh", *reading)
        stats = json.loads(STATS.read_text())
        assert stats["nodes"][0]["remote_reads"] == stats["reads"]
        return rates | {"agent_mb": peak_kb / 1000}

    def plain_tcp():
        with subprocess.Popen([*on("n2"), bare], stdout=subprocess.PIPE) as server:
            server.stdout.readline()
            return run_json(*on("n1"), bare, "n2")

    return interleave({"store": store, "bare": plain_tcp})


def launch():
    data = SHARED / "data"
    data.mkdir()
    (data / "sample").write_bytes(b"1")
    run("stoker", "pack", data, "-o", PACK)
    options = [f"--mount={PACK}", f"--cache={data}", f"--buffer={SHARED}/out"]
    runs = {word.partition("=")[0]: ["stoker", "run", word, "--local=auto"] for word in options}
    timers = {
        name: functools.partial(seconds, *words, "srun", "true")
        for name, words in ({"plain": []} | runs).items()
    }
    return interleave(timers, rounds=15)


print(json.dumps({"remote": remote, "launch": launch}[sys.argv[1]](*sys.argv[2:])))
