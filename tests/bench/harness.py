"""Datasets, contenders and the printing of ratios."""

import functools
import json
import os
import shlex
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
CLIENTS = Path(__file__).parent / "clients"
PEERS = ROOT / ".envs/bench/bin"
RIVALS = ROOT / ".envs/race/bin"
TRAIN_PYTHON = ROOT / ".envs/train/bin/python"
MOUNT = "/stoker-bench/data"
ROUNDS = 5
# Bytes and count. Each dataset is several times as large as a processor's cache.
SIZES = {
    "1 KB": (1 << 10, 100_000),
    "12 KB": (12 << 10, 20_000),
    "112 KB": (112 << 10, 4_000),
    "2 MB": (2 << 20, 200),
}


class CannotRun(Exception):
    """This machine lacks what a section needs. The message says what, and how to get it."""


def require_environment(name):
    if not (ROOT / ".envs" / name / ".made-from").exists():
        raise CannotRun(f"The environment `{name}` is missing. Run `scripts/setup {name}`.")


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, check=False, **options)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, words))} failed:\n{done.stderr.decode()}")
    return done.stdout


def quoted(*words):
    return shlex.join(map(str, words))


def run_json(*words):
    return json.loads(run(*words).splitlines()[-1])


def seconds(*words):
    start = time.perf_counter()
    run(*words)
    return time.perf_counter() - start


def interleave(contenders, rounds=ROUNDS):
    """Run each in turn, round after round, so that drift in the machine's speed hits all alike."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return results


def column(results, key):
    return [result[key] for result in results]


@dataclass(frozen=True)
class Dataset:
    folder: Path
    listing: Path

    def pack(self, codec="none"):
        path = self.folder.with_name(f"{self.folder.name}-{codec}.pack")
        if not path.exists():
            run("stoker", "pack", self.folder, "-o", path, "--codec", codec)
        return path


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.met = self.missed = 0
        self.datasets = {}

    @functools.cached_property
    def readbench(self):
        return self.compile(CLIENTS / "readbench.c")

    def compile(self, source):
        program = self.folder / source.stem
        run(
            os.environ.get("CC", "cc"),
            "-O2",
            "-Wall",
            "-Wextra",
            "-Werror",
            source,
            "-o",
            program,
            "-ldl",
        )
        return program

    def dataset(self, size, compressible=False):
        if (size, compressible) not in self.datasets:
            folder = self.folder / f"{size.replace(' ', '')}{'-text' if compressible else ''}"
            self.datasets[size, compressible] = write_dataset(folder, *SIZES[size], compressible)
        return self.datasets[size, compressible]

    def store(self, pack, *options):
        """The words that go before a command that reads the staged pack at MOUNT."""
        mount = f"--mount={pack}:{MOUNT}"
        local = f"--local={self.folder / 'local'}"
        return ["stoker", "run", mount, local, "--stage-first", *options, "--"]

    def ratio(self, label, ours, theirs, unit, *, least=None, most=None):
        """The median, over the rounds, of the ratio within each round."""
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        middle = statistics.median(ratios)
        spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
        figures = f"{short(statistics.median(ours))} / {short(statistics.median(theirs))} {unit}"
        target = " ".join(f"{sign} {end}" for sign, end in ((">=", least), ("<=", most)) if end)
        is_met = (least or middle) <= middle <= (most or middle)
        verdict = self.judge(is_met, target) if target else ""
        print(
            f"  {label:<50}{middle:7.{3 if most else 2}f}x {spread:<19}{figures:<34}{verdict}",
            flush=True,
        )

    def check(self, label, holds):
        print(f"  {label:<112}{self.judge(holds, '')}", flush=True)

    def judge(self, is_met, target):
        self.met, self.missed = self.met + is_met, self.missed + (not is_met)
        return f"{target:<8} {'met' if is_met else 'MISSED'}"


def short(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def write_dataset(folder, file_bytes, count, compressible):
    """100 class folders. Compressible files are lines of words, drawn as in natural text."""
    rng = np.random.default_rng(0)
    words = [bytes(rng.integers(97, 123, rng.integers(3, 12), "u1")) + b" " for _ in range(500)]
    text = b"".join(words[n % 500] for n in rng.zipf(1.3, 2_000_000)) if compressible else b""
    names = [f"class{n % 100:03}/sample{n:07}.bin" for n in range(count)]
    for name in names[:100]:
        (folder / name).parent.mkdir(parents=True)
    for name in names:
        at = rng.integers(len(text) - file_bytes) if compressible else 0
        (folder / name).write_bytes(text[at : at + file_bytes] or rng.bytes(file_bytes))
    listing = folder.with_suffix(".list")
    listing.write_text("".join(f"{name}\n" for name in names))
    os.sync()
    return Dataset(folder, listing)
