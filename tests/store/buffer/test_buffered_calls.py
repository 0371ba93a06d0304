"""Under `--buffer`, calls give the same results and the same final tree as in a plain folder."""

import sys
from pathlib import Path

import pytest
import trees
from running import on_cluster, quoted, run, stoker

CLIENT = [sys.executable, Path(__file__).parent / "clients/random_writes.py"]


def seeds(quick, total):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.long) for n in range(quick, total))]


def compare(tree, plain, buffered):
    """Each runs the client on an empty `tree`, and returns its lines."""
    outcomes = []
    for number, runner in enumerate((plain, buffered)):
        tree.mkdir()
        lines = sorted(runner().splitlines(), key=lambda line: int(line.split()[0]))
        outcomes.append((lines, trees.snapshot(tree, times=False)))
        tree.rename(tree.with_name(f"tree-{number}"))
    (real, real_tree), (ours, our_tree) = outcomes
    pairs = list(zip(real, ours, strict=True))
    assert next((pair for pair in pairs if pair[0] != pair[1]), None) is None
    assert (len(pairs), our_tree) == (1000, real_tree)


@pytest.mark.parametrize("seed", seeds(2, 12))
def test_random_writes_on_one_node(tmp_path, seed):
    tree, local = tmp_path / "tree", tmp_path / "local"
    client = [*CLIENT, tree, seed, 1000]

    def buffered():
        done = stoker("run", f"--buffer={tree}", f"--local={local}", "--", *client)
        assert "from the buffer" in done.stderr
        return done.stdout

    compare(tree, lambda: run(*client).stdout, buffered)
    assert not local.exists()


@pytest.mark.parametrize("seed", seeds(1, 5))
def test_random_writes_on_two_nodes(tmp_path, seed):
    tree = tmp_path / "tree"
    client = ["srun", "--output=out-%t", *CLIENT, tree, seed, 1000]

    def on_nodes(*before):
        script = f"{quoted(*before, *client)}; cat out-*"
        done = on_cluster(2, "salloc", "-Q", "-N2", "sh", "-ec", script, cwd=tmp_path, strict=False)
        assert "left in local scratch" not in done.stderr
        return done.stdout

    buffer = ["stoker", "run", f"--buffer={tree}", "--local=$LOCAL_SCRATCH", "--"]
    compare(tree, on_nodes, lambda: on_nodes(*buffer))
