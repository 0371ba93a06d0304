"""What `--buffer` gains on large saves, and what it costs everything else."""

import json
import sys
from pathlib import Path

from harness import CLIENTS, ROOT, column, require_environment, run, run_json
from workflows import cluster

JOBS = [sys.executable, Path(__file__).with_name("buffering_jobs.py")]
FORMATS = ["torch", "safetensors", "h5py", "keras", "numpy", "dcp", "orbax"]


def on_nodes(count, *words):
    return run_json(*cluster(count), "salloc", "-Q", f"-N{count}", *JOBS, *words)


def buffer(bench):
    """saving 300 MB under --buffer with --local /dev/shm; the slow tier is a MooseFS at 130 MB/s"""
    for name in ("frameworks", "jax"):
        require_environment(name)
    for name in FORMATS:
        got = on_nodes(1, "formats", name)
        bench.ratio(
            f"{name}, over a save to /dev/shm", got["buffered"], got["memory"], "s", most=1.25
        )
        bench.ratio(
            f"{name} to the slow tier, over it",
            got["direct"],
            got["buffered"][: len(got["direct"])],
            "s",
        )
        if "async" in got:
            bench.ratio(
                "dcp.save, over async_save without Stoker",
                got["buffered"],
                got["async"],
                "s",
                most=1,
            )


def buffered_trainer(bench):
    """the bytes that Hugging Face's Trainer saves"""
    require_environment("frameworks")
    folder, stats = bench.folder / "trainer", bench.folder / "trainer.json"
    trainer = [ROOT / ".envs/frameworks/bin/python", CLIENTS / "hugging_face_saves.py", folder]
    run("stoker", "run", f"--buffer={folder}", "--local=/dev/shm", f"--stats={stats}", *trainer)
    totals = json.loads(stats.read_text())["buffer"]
    buffered, written = (
        totals["buffered_bytes"] / 1e6,
        (totals["buffered_bytes"] + totals["straight_bytes"]) / 1e6,
    )
    bench.ratio("buffered, over all", [buffered], [written], "MB", least=0.95)


def buffered_small_files(bench):
    """work with no large save under way, in a buffered folder on a MooseFS"""
    for name, ways in on_nodes(1, "small_work").items():
        for key, unit, most in (("seconds", "s", 1.15), ("requests", "requests", 1.1)):
            ours, plain = (column(ways[way], key) for way in ("buffered", "direct"))
            bench.ratio(f"{name}: {key}, over a plain folder's", ours, plain, unit, most=most)


def buffered_shards(bench):
    """a sharded save by 4 writers on each of 48 nodes, under `ulimit -n 1024`, at 130 MB/s in all"""
    limited = ["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh"]
    got = run_json(*limited, *cluster(48), "salloc", "-Q", "-N48", *JOBS, "shards")
    small, large = got["small"], got["large"]
    allowed = [1.05 * seconds + 0.5 for seconds in small["direct"]]
    bench.ratio("256 kB shards, over direct", small["buffered"], small["direct"], "s")
    bench.ratio(
        "the same, over 1.05 times direct and 0.5 s", small["buffered"], allowed, "s", most=1
    )
    bench.ratio("8 MB shards, over direct", large["buffered"], large["direct"], "s", most=0.333)


def sequencer(bench):
    """the sequencer's processor time for a save by 4,096 simulated writers, with their side of it"""
    test = ["cargo", "test", "--release", "-p", "stoker-leader", "four_thousand_writers"]
    printed = run(*test, cwd=ROOT / "native").decode()
    seconds = float(printed.partition("finished in ")[2].partition("s")[0])
    bench.ratio("over one second", [seconds], [1], "s", most=1)


SECTIONS = [buffer, buffered_trainer, buffered_small_files, buffered_shards, sequencer]
