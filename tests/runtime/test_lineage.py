"""What one run of stoker.checkpoint may do to the checkpoints of another."""

import shutil
import time
from pathlib import Path

import pytest
from running import in_mount_namespace, python, run

from stoker.checkpoint import Checkpoints, latest


@pytest.fixture
def shared(tmp_path):
    return tmp_path / "shared"


@pytest.fixture
def train(shared, monkeypatch):
    def call(*steps, best=(), asks=True, job="1", restarts=0):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(restarts))
        with Checkpoints(shared, shared.with_name("local"), keep=2) as checkpoints:
            found = checkpoints.latest() if asks else checkpoints.latest(pin="best")
            for step in steps:
                with checkpoints.save(step, pin="best" if step in best else None) as folder:
                    (folder / "weights").write_text(f"step {step}")
        left = [int(path.name.rpartition("-")[2]) for path in sorted(shared.glob("*-step-*"))]
        return found and found.step, left

    return call


@pytest.mark.parametrize("asks", [True, False])
def test_a_smoke_test_spares_a_longer_run(train, asks):
    train(4, 6, 100, 200, best=[4])
    assert train(*range(1, 9), best=[7], asks=asks)[1] == [4, 100, 200, 7, 8]
    assert train(300, 400, best=[400]) == (8, [4, 100, 200, 300, 400])


def test_a_run_that_only_looks_at_the_best_has_not_resumed(train):
    train(1, 2, 3, best=[1])
    assert train(10, 20, best=[20], asks=False)[1] == [1, 2, 3, 10, 20]


def test_a_chain_of_runs_keeps_as_few_as_one_run(train):
    train(1, 2, best=[1])
    assert train(3) == (2, [1, 2, 3])
    assert train() == (3, [1, 2, 3])
    assert train(4) == (3, [1, 3, 4])
    assert train(5, best=[5]) == (4, [4, 5])


def test_a_requeued_job_resumes_its_own_or_what_went_on_from_it(train):
    train(100, 200)
    train(1, 2, job="2")
    assert train(300, restarts=1) == (200, [200, 1, 2, 300])
    train(400, job="3")
    train(1, job="4")
    assert train(restarts=2)[0] == 400


@pytest.mark.parametrize(("asks", "left"), [(True, [40, 50]), (False, [20, 40, 50])])
def test_a_checkpoint_of_format_1_goes_only_if_it_was_resumed(train, shared, asks, left):
    shutil.copytree(Path(__file__).parent / "format-1", shared)
    assert train(30, 40, 50, best=[50], asks=asks)[1] == left


def test_the_shards_of_a_live_job_are_left_and_a_dead_ones_are_cleared(train, shared):
    arrived = shared / "incoming/0001-000009-step-9/shard-0"
    with Checkpoints(shared, shared.with_name("elsewhere")):
        while not any(shared.glob("runs/1.*.lease")):
            time.sleep(0.01)
        arrived.mkdir(parents=True)
        train(1)
        assert arrived.exists()
    train(2)
    assert list((shared / "incoming").iterdir()) == []


def test_a_run_starts_though_killed_copies_fill_the_quota(tmp_path):
    script = """mkdir shared; mount -t tmpfs -o size=1m tmpfs shared
        left=shared/incoming/0001-000001-step-1/shard-0; mkdir -p $left
        cat /dev/zero >$left/weights || "$@" """
    code = """
from stoker.checkpoint import Checkpoints
with Checkpoints("shared", "local", retry_s=0) as checkpoints, checkpoints.save(2) as folder:
    (folder / "weights").write_bytes(bytes(600_000))
"""
    assert (
        "step 2 is durable" in run(*in_mount_namespace(script, *python(code)), cwd=tmp_path).stderr
    )


def test_the_buffer_is_private_and_the_copy_has_the_modes_that_were_saved(shared, tmp_path):
    with Checkpoints(shared, tmp_path / "local") as checkpoints, checkpoints.save(1) as folder:
        (folder / "secret").mkdir(0o700)
        for name in ("usual", "for all"):
            (folder / name).touch()
        (folder / "for all").chmod(0o666)
        saved = {path.name: path.stat().st_mode for path in folder.iterdir()}
        assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("local/*")] == [0o700]
    assert {path.name: path.stat().st_mode for path in latest(shared).folder.iterdir()} == saved
