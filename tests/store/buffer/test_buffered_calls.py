"""Under `--buffer`, calls give the same results and the same final tree as in a plain folder."""

import sys
from pathlib import Path

import pytest
import second_jobs
import trees
from running import on_cluster, quoted, run

CLIENT = [sys.executable, Path(__file__).parent / "clients/writes_in_turn.py"]


def seeds(quick, total):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.long) for n in range(quick, total))]


def compare(tree, plain, buffered):
    """Each runs the client on an empty `tree`, within a script that runs a second job there."""
    outcomes = []
    for number, runner in enumerate((plain, buffered)):
        tree.mkdir()
        around = f"{second_jobs.SHELL_FUNCTIONS} start_second {quoted(tree)}; %s; stop_second {quoted(tree)}"
        lines = sorted(runner(around).splitlines(), key=lambda line: int(line.split()[0]))
        second_jobs.check_and_remove(tree)
        outcomes.append((lines, trees.snapshot(tree, times=False)))
        tree.rename(tree.with_name(f"tree-{number}"))
    (real, real_tree), (ours, our_tree) = outcomes
    pairs = list(zip(real, ours, strict=True))
    assert next((pair for pair in pairs if pair[0] != pair[1]), None) is None
    assert (len(pairs), our_tree) == (1000, real_tree)


@pytest.mark.parametrize("seed", seeds(1, 12))
@pytest.mark.slow
def test_random_writes_on_one_node(tmp_path, seed):
    tree, local = tmp_path / "tree", tmp_path / "local"
    client = [*CLIENT, tree, seed, 1000]

    def buffered(around):
        job = quoted("stoker", "run", f"--buffer={tree}", f"--local={local}", "--", *client)
        done = run("bash", "-ec", around % job)
        assert "from the buffer" in done.stderr
        assert "warning" not in done.stderr
        return done.stdout

    compare(tree, lambda around: run("bash", "-ec", around % quoted(*client)).stdout, buffered)
    assert not local.exists()


@pytest.mark.parametrize("seed", seeds(1, 5))
@pytest.mark.slow
def test_random_writes_on_two_nodes(tmp_path, seed):
    tree = tmp_path / "tree"
    client = ["srun", "--output=out-%t", *CLIENT, tree, seed, 1000]

    def on_nodes(around, *before):
        script = around % f"{quoted(*before, *client)}; cat out-*"
        done = on_cluster(
            2, "salloc", "-Q", "-N2", "bash", "-ec", script, cwd=tmp_path, strict=False
        )
        assert "left in local scratch" not in done.stderr
        return done.stdout

    buffer = ["stoker", "run", f"--buffer={tree}", "--local=$LOCAL_SCRATCH", "--"]
    compare(tree, on_nodes, lambda around: on_nodes(around, *buffer))


ROTATION = """cd "$0"
for n in 1 2 3; do
    mkdir tmp; head -c 5M /dev/zero >tmp/large; echo $n >tmp/m; sleep .2; rm -rf last; mv tmp last; sleep .2; cat last/m
done
mv last prev; sleep .2; ls; mkdir last; echo new >last/m; sleep .2; cat last/m
mkdir m; cd m; echo 1 >a; mv ../m ../n; sleep .2; echo 2 >b; basename "$(/bin/pwd)"; cat ../n/b"""


@pytest.mark.slow
def test_a_node_never_sees_names_that_its_file_system_client_has_cached():
    job = 'stoker run --buffer "$SHARED_FS" --local /dev/shm -- srun bash -ec "$0" "$SHARED_FS"'
    done = on_cluster(1, "salloc", "-Q", "bash", "-c", job, ROTATION, shared_fs=True)
    assert done.stdout.split() == ["1", "2", "3", "prev", "new", "n", "2"]


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_random_writes_on_a_network_file_system(seed):
    client = f'srun {quoted(*CLIENT)} "$SHARED_FS/$0" {seed} 1000'
    script = f"""mkdir "$SHARED_FS"/{{plain,buffered}}; sh -c {quoted(client)} plain
        stoker run --buffer "$SHARED_FS/buffered" --local /dev/shm -- sh -c {quoted(client)} buffered"""
    lines = on_cluster(1, "salloc", "-Q", "bash", "-ec", script, shared_fs=True).stdout.splitlines()
    pairs = list(zip(lines[:1000], lines[1000:], strict=True))
    assert next((pair for pair in pairs if pair[0] != pair[1]), None) is None
