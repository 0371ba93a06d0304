"""What `stoker profile` costs an unchanged job, in CPU time, since wall time cannot resolve it."""

import io
import json
import shutil
import subprocess
from contextlib import ExitStack

import numpy as np
import psutil
from harness import CLIENTS, PEERS, SIZES, run_json, write_dataset
from PIL import Image

# Processes differ in speed by a percent or so, and are replaced in each generation.
GENERATIONS, ROUNDS = 2, 8


def profiling_cost(bench):
    """CPU time of a DataLoader's epoch of 112 KB JPEGs under `stoker profile`, against none."""
    _compare(bench, _write_jpegs(bench.folder / "jpegs", SIZES["112 KB"][0], 1024), "jpeg")


def profiling_bare_reads(bench):
    """The same for warm files of 112 KB that are read and checksummed, but not decoded."""
    _compare(bench, write_dataset(bench.folder / "bare", *SIZES["112 KB"], False).folder, "bytes")


def _compare(bench, folder, work):
    found = [_generation(bench, folder, work) for _ in range(GENERATIONS)]
    times = {name: [seconds for each in found for seconds in each[name]] for name in found[0]}
    bench.ratio("no profile again (the noise)", times["again"], times["plain"], "s")
    bench.ratio("profiled, the job's own processes", times["profiled"], times["plain"], "s")
    bench.ratio(
        "profiled, with the node's collector", times["whole"], times["plain"], "s", most=1.02
    )
    shutil.rmtree(folder)


def _write_jpegs(folder, file_bytes, count):
    """Of ImageNet's usual shape, at the quality that comes closest to the size."""
    pixels = np.random.default_rng(0).integers(0, 256, (375, 500, 3), "u1")
    contents = []
    for quality in range(30, 95):
        Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", quality=quality)
        contents.append(content.getvalue())
    closest = min(contents, key=lambda content: abs(len(content) - file_bytes))
    (folder / "class").mkdir(parents=True)
    for number in range(count):
        (folder / f"class/{number}.jpg").write_bytes(closest)
    return folder


def _generation(bench, folder, work):
    """The collector is charged in full, although it idles three times as long as it would alone."""
    out, job = (
        bench.folder / "profile",
        [PEERS / "python", CLIENTS / "loader_cost.py", folder, work],
    )
    ways = {
        "plain": job,
        "profiled": ["stoker", "profile", f"--out={out}", "--", *job],
        "again": job,
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    times = {name: [] for name in ways}
    with ExitStack() as running:
        jobs = {n: running.enter_context(subprocess.Popen(w, **pipes)) for n, w in ways.items()}
        samples = _passes(jobs)["plain"]["samples"]
        children = psutil.Process(jobs["profiled"].pid).children()
        (collector,) = (one for one in children if "collector" in " ".join(one.cmdline()))
        before_s = _cpu_s(collector)
        for _ in range(ROUNDS):
            for name, result in _passes(jobs).items():
                times[name].append(result["cpu_s"])
        collecting_s = (_cpu_s(collector) - before_s) / ROUNDS
    posix = run_json("stoker", "parse", "darshan", out, "--under", folder, "--json")["posix"]
    bench.check("every open is in the profile", posix["opens"] == samples * (ROUNDS + 1))
    shutil.rmtree(out)
    return times | {"whole": [seconds + collecting_s for seconds in times["profiled"]]}


def _passes(jobs):
    """All take turns on one core at the same time, so that changes in its speed hit all alike."""
    for process in jobs.values():
        process.stdin.write(b"\n")
        process.stdin.flush()
    return {name: json.loads(process.stdout.readline()) for name, process in jobs.items()}


def _cpu_s(process):
    with open(f"/proc/{process.pid}/schedstat") as file:  # noqa: PTH123
        return int(file.read().split()[0]) / 1e9


SECTIONS = [profiling_cost, profiling_bare_reads]
