"""A conda environment with PyTorch, run from a pack."""

import os
import shutil
import subprocess
import sys
import zipfile

from harness import ROOT, column, interleave, run, run_json, seconds
from workflows import cluster

NODES = 8
ENVIRONMENT = (ROOT / ".envs/imports").resolve()


def imports(bench):
    """`import torch` on 8 cold nodes, from launch to its end, over a link of 124 MB/s"""
    on_head = [sys.executable, ROOT / "tests/bench/importing.py", ENVIRONMENT, NODES]
    got = run_json(*cluster(NODES), *on_head)
    ours = column(got["stoker"], "total_s")
    for peer, least in (("direct", 1.7), ("squashfuse", 1), ("sbcast and tar", 3)):
        theirs = column(got[peer], "total_s")
        label = f"{peer}, over Stoker's time"
        bench.ratio(label, theirs, ours[: len(theirs)], "s", least=least)
    floor = column(got["warm local"], "total_s")
    bench.ratio("a warm local copy, over Stoker's time", floor, ours[: len(floor)], "s")
    sent_mb = {name: [run["sent_bytes"] / 1e6 for run in runs] for name, runs in got.items()}
    first = sent_mb["stoker"][:1]
    bench.ratio("traffic, over that on 2 nodes", first, sent_mb["stoker on 2"], "MB", most=1.1)
    bench.ratio("traffic, over the direct job's", first, sent_mb["direct"][:1], "MB")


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
