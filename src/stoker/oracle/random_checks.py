"""Runs the same seeded calls in a plain folder and under Stoker, and compares all that they show."""

import itertools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoker.checks import Check
from stoker.oracle import trees, workspace
from stoker.oracle.workspace import Workspace, client, stoker
from stoker.quantities import counted

SIZES = [0, 1, 4096, 20_000, 300_000, 1_100_000]
MOST_ENTRIES = 400
# Each of these calls writes about 2 MB.
CALLS_PER_BUFFERED_CALL = 4
_LONGEST_QUOTE = 300


@dataclass(frozen=True)
class Mode:
    """One way to put Stoker over a folder."""

    option: str
    # The kind of random_calls, or None for random_writes.
    kind: str | None
    # Makes ready to serve a tree, and returns the options of `stoker run`.
    prepare: Callable[[Workspace, Path], list[str]]
    # From `--stats`: how many files Stoker served in this way, and what to call them.
    served: Callable[[dict[str, Any]], int]
    unit: str


def _fill_packs(space: Workspace, tree: Path) -> list[str]:
    options = [f"--cache={tree}", f"--packs={space.folder / 'automatic'}"]
    workspace.let_settle()
    space.output([*space.under_stoker(*options), *client("read_all", tree)])
    return options


def _pack(space: Workspace, tree: Path) -> list[str]:
    space.output(stoker("pack", tree, "-o", space.folder / "pack", "--partition-size=400K"))
    return [f"--mount={space.folder / 'pack'}"]


def _from_packs(figures: dict[str, Any]) -> int:
    nodes = (node.get("cached", {}).get("packs", {}) for node in figures["nodes"])
    return sum(node.get("read_files", 0) for node in nodes)


def _from_pack(figures: dict[str, Any]) -> int:
    unpacked = sum(node.get("cached", {}).get("unpacked_reads", 0) for node in figures["nodes"])
    return max(0, int(figures["reads"]) - int(unpacked))


MODES = {
    "cache": Mode(
        "--cache", "writes", lambda _, tree: [f"--cache={tree}"], lambda it: it["reads"], "read"
    ),
    "packs": Mode("--packs", "writes", _fill_packs, _from_packs, "packed file"),
    "mount": Mode("--mount", "reads", _pack, _from_pack, "read"),
    "buffer": Mode(
        "--buffer",
        None,
        lambda _, tree: [f"--buffer={tree}"],
        lambda it: it.get("buffer", {}).get("buffered_files", 0),
        "large file",
    ),
}


def check(space: Workspace, name: str, seed: int, calls: int) -> Check:
    mode = MODES[name]
    count = calls if mode.kind else max(1, calls // CALLS_PER_BUFFERED_CALL)

    def transcript(copy: str) -> list[str]:
        # The calls reach two folders above the tree, and no further.
        top = space.folder / f"{name}-{copy}"
        tree = top / "in/in/in/tree"
        tree.parent.mkdir(parents=True)
        if mode.kind:
            entries = min(MOST_ENTRIES, 20 + calls // 5)
            trees.random_tree(tree, seed, entries, SIZES, space.lacks, links_climb=False)
            trees.backdate(tree)
            words = client("random_calls", tree, seed, count, mode.kind, *space.lacks)
        else:
            tree.mkdir()
            words = client("random_writes", tree, seed, count, *space.lacks)
        before = space.under_stoker(*mode.prepare(space, tree)) if copy == "stoker" else []
        printed = space.output([*before, *words]).splitlines()
        left = sorted(trees.snapshot(top, times=False).items())
        shutil.rmtree(top, ignore_errors=True)
        return [
            *(f"call {number}: {line}" for number, line in enumerate(printed, 1)),
            *(f"left: {entry!a}".replace(ascii(str(tree))[1:-1], "ROOT") for entry in left),
        ]

    plain, ours = transcript("plain"), transcript("stoker")
    if (place := first_difference(plain, ours)) is None:
        return _agreement(name, count, mode.served(space.figures()))
    again = first_difference(plain, transcript("again"))
    quotes = f"plain:  {_quote(plain, place)}\nStoker: {_quote(ours, place)}"
    if again is not None and again <= place:
        detail = f"cannot tell, since two runs without Stoker differ too.\n{quotes}"
        return Check(name, "warning", detail, "Try another --seed.")
    remedy = (
        f"Do not use {mode.option} here. Report it: --only {name} --seed {seed} --calls {calls}"
    )
    return Check(name, "failed", f"Stoker differs from the plain folder.\n{quotes}", remedy)


def first_difference(plain: Sequence[str], ours: Sequence[str]) -> int | None:
    pairs = enumerate(itertools.zip_longest(plain, ours))
    return next((place for place, (left, right) in pairs if left != right), None)


def _quote(lines: Sequence[str], place: int) -> str:
    return lines[place][:_LONGEST_QUOTE] if place < len(lines) else "nothing more"


def _agreement(name: str, count: int, served: int) -> Check:
    mode = MODES[name]
    agreed = f"{counted(count, 'random call')} gave the plain folder's results"
    if served:
        return Check(name, "ok", f"{agreed}, with {counted(served, mode.unit)} served.")
    remedy = "Run it on a compute node, with more --calls, or give --local a disk with room."
    return Check(name, "warning", f"{agreed}, but {mode.option} served nothing.", remedy)
