"""A conda environment with PyTorch, run from the cache and from packs."""

import os
import shutil
import statistics
import subprocess
import sys
import zipfile

from harness import ROOT, column, interleave, run, run_json, seconds
from whole_jobs import traffic
from workflows import cluster

NODES = 8
ENVIRONMENT = (ROOT / ".envs/imports").resolve()


def imports(bench):
    """`import torch` on 8 cold nodes, from launch to its end, over a link of 124 MB/s"""
    on_head = [sys.executable, ROOT / "tests/bench/importing.py", ENVIRONMENT, NODES]
    result = run_json(*cluster(NODES), *on_head)
    got = result["runs"]
    for name, runs in got.items():
        middle = {key: statistics.median(column(runs, key)) for key in runs[0]}
        print(
            f"  {name:<16}{middle['total_s']:6.1f} s{middle['cpu_s']:7.1f} s of CPU"
            f"{middle['requests']:9,.0f} requests{middle['sent_bytes'] / 1e6:8,.0f} MB"
        )
    times = {name: column(runs, "total_s") for name, runs in got.items()}
    bench.ratio("direct, over the first run", times["direct"], times["first"], "s", least=1.25)
    sent = column(got["first"], "sent_bytes")
    traffic(bench, "its traffic, over the files that it uses", sent, result["used_bytes"], most=1.1)
    floor = statistics.median(times["warm local"])
    lost = {name: [total - floor for total in totals] for name, totals in times.items()}
    bench.ratio(
        "time lost by the second, over squashfuse",
        lost["second"],
        lost["squashfuse"],
        "s",
        most=0.5,
    )
    for peer, least in (("direct", 1.7), ("squashfuse", 1), ("sbcast and tar", 3)):
        ours = times["by hand"][: len(times[peer])]
        bench.ratio(f"{peer}, over a pack by hand", times[peer], ours, "s", least=least)


def repack_environment(bench):
    """packing that environment again after a small `pip install`, on the local disk"""
    folder, pack = bench.folder / "environment", bench.folder / "environment.pack"
    run("cp", "--archive", ENVIRONMENT, folder)
    os.sync()
    versions = iter(range(1, 100))

    def first():
        shutil.rmtree(pack, ignore_errors=True)
        return seconds("stoker", "pack", folder, "-o", pack)

    def again():
        install = [folder / "bin/python", "-m", "pip", "install", "--no-index"]
        run(*install, small_wheel(bench.folder, next(versions)), stdin=subprocess.DEVNULL)
        return seconds("stoker", "pack", folder, "-o", pack)

    got = interleave({"first": first, "again": again}, rounds=3)
    bench.ratio("a repack, over the first pack", got["again"], got["first"], "s", most=0.2)
    shutil.rmtree(folder)


def small_wheel(folder, version):
    """A package of 50 modules."""
    about, path = f"small-{version}.dist-info", folder / f"small-{version}-py3-none-any.whl"
    files = {f"small/part{n}.py": f"def f{n}(): return {version}\n" * 400 for n in range(50)}
    files[f"{about}/METADATA"] = f"Metadata-Version: 2.1\nName: small\nVersion: {version}\n"
    files[f"{about}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in (files | {f"{about}/RECORD": ""}).items():
            wheel.writestr(name, text)
    return path


SECTIONS = [imports, repack_environment]
