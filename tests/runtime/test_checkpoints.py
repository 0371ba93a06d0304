"""stoker.checkpoint in one process."""

import json
import os
import random
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import psutil
import pytest
from running import TRAIN_PYTHON, in_mount_namespace, python, run

from stoker.checkpoint import Checkpoints, latest
from stoker.errors import StokerError
from stoker.runtime.checkpoint.manifest import CheckpointName, sync_and_list
from stoker.runtime.checkpoint.retention import expired
from stoker.runtime.checkpoint.shared import SharedTier

GOLDEN = Path(__file__).parent / "format-1"


@pytest.fixture
def tiers(tmp_path):
    return tmp_path / "sha red [x]", tmp_path / "local"


def save(checkpoints, *steps, pin=None):
    for step in steps:
        with checkpoints.save(step, pin=pin) as folder:
            (folder / "weights").write_text(f"step {step}")


def steps_in(shared):
    return [int(path.name.rpartition("-")[2]) for path in sorted(shared.glob("*-step-*"))]


def weights_of(shared, step):
    (path,) = shared.glob(f"*-step-{step}/shard-0/weights")
    return path


def drainer_of(local):
    (found,) = (p for p in psutil.Process().children() if str(local) in " ".join(p.cmdline()))
    return found


def test_the_last_five_and_the_pinned_are_kept_and_nothing_stays_local(tiers):
    shared, local = tiers
    with Checkpoints(*tiers) as checkpoints:
        assert checkpoints.latest() is None
        save(checkpoints, 1, 2, pin="best")
        save(checkpoints, 3)
        checkpoints.wait()
        (weights_of(shared, 3).parents[1] / "keep").touch()
        save(checkpoints, *range(4, 12))
        assert checkpoints.latest().step == 11
    assert steps_in(shared) == [2, 3, 7, 8, 9, 10, 11]
    assert checkpoints.durable_step() == 11
    assert (latest(*tiers, pin="best").folder / "weights").read_text() == "step 2"
    assert [*local.iterdir(), *(shared / "incoming").iterdir()] == []


def test_folders_links_and_odd_names_survive(tiers):
    with Checkpoints(*tiers) as checkpoints, checkpoints.save(0) as folder:
        (folder / "a/empty").mkdir(parents=True)
        (folder / "a/caf\udce9\n").write_text("x")
        (folder / "latest").symlink_to(folder / "a")
    found = latest(*tiers).folder
    assert (found / "latest/caf\udce9\n").read_text() == "x"
    assert (found / "a/empty").is_dir()


@pytest.mark.parametrize(
    "harm",
    [
        lambda weights: weights.write_text("step 9"),
        lambda weights: weights.write_text(""),
        lambda weights: weights.unlink(),
        lambda weights: weights.parent.with_suffix(".json").write_text("[]"),
        lambda weights: weights.parent.with_suffix(".json").unlink(),
    ],
)
def test_a_damaged_checkpoint_is_passed_over(tiers, harm, capsys):
    with Checkpoints(*tiers) as checkpoints:
        save(checkpoints, 1, 2)
        checkpoints.wait()
        harm(weights_of(tiers[0], 2))
        found = checkpoints.latest()
        assert (found.step, found.tier) == (2, "local")
    assert latest(*tiers).step == 1
    assert "passing over a damaged copy of step 2" in capsys.readouterr().err


def test_a_save_that_fails_or_is_empty_does_not_count(tiers):
    with Checkpoints(*tiers, keep=1) as checkpoints:
        save(checkpoints, 1)
        with pytest.raises(KeyError), checkpoints.save(2) as folder:
            (folder / "half").touch()
            raise KeyError
        with pytest.raises(StokerError, match="no file was saved"), checkpoints.save(3):
            pass
    assert steps_in(tiers[0]) == [1]


def test_a_script_that_forgets_to_resume_destroys_nothing(tiers, capsys):
    for steps in ([1000, 2000], [1, 2, 3]):
        with Checkpoints(*tiers, keep=2) as checkpoints:
            save(checkpoints, *steps)
    assert steps_in(tiers[0]) == [1000, 2000, 2, 3]
    assert latest(*tiers).step == 3
    assert "an earlier run went further" in capsys.readouterr().err


def test_two_jobs_on_one_folder_keep_their_own_and_are_warned(tiers, capfd):
    with Checkpoints(*tiers, keep=1) as first, Checkpoints(*tiers, keep=1) as second:
        for step in (1, 2, 3):
            save(first, step)
            save(second, step)
    assert steps_in(tiers[0]) == [3, 3]
    assert "another job has saved" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("policy", "kept", "message"),
    [("wait", [1, 2, 3, 4, 5], "step 3 waits"), ("skip", [1, 2, 5], "skipped step 3")],
)
def test_a_slow_drain_holds_the_training_back_or_skips(tiers, policy, kept, message, capfd):
    with Checkpoints(*tiers, when_behind=policy, backlog=2 + (policy == "skip")) as checkpoints:
        drainer = drainer_of(tiers[1])
        drainer.suspend()
        save(checkpoints, 1)
        save(checkpoints, 2, pin="best")
        saver = threading.Thread(target=save, args=[checkpoints, 3, 4, 5])
        saver.start()
        heard = ""
        while saver.is_alive() and (policy == "skip" or message not in heard):
            saver.join(0.01)
            heard += capfd.readouterr().err
        drainer.resume()
        saver.join()
    assert steps_in(tiers[0]) == kept
    assert message in heard + capfd.readouterr().err


SAVE_MEGABYTES = """
import os, sys
from stoker.checkpoint import Checkpoints
checkpoints = Checkpoints("shared", "local", retry_s=0.1)
os.system(sys.argv[2])
for step in range(int(sys.argv[1])):
    with checkpoints.save(step) as folder:
        (folder / "weights").write_bytes(bytes(2_000_000))
"""


def on_tmpfs(folder, tier, size, saves, then="", status=0):
    script = f'mkdir {tier}; mount -t tmpfs -o size={size} tmpfs {tier}; exec "$@"'
    words = in_mount_namespace(script, *python(SAVE_MEGABYTES, saves, then))
    return run(*words, cwd=folder, status=status).stderr


@pytest.mark.parametrize(
    ("size", "then", "cause"),
    [("1m", "", "No space left"), ("9m", "mount -o remount,ro,bind shared", "Read-only")],
)
def test_a_shared_tier_that_refuses_fails_the_job_and_loses_nothing(tmp_path, size, then, cause):
    message = on_tmpfs(tmp_path, "shared", size, 1, then, status=1)
    assert "Trying again" in message
    assert cause in message.splitlines()[-1]
    kept = message.split("The local copy is kept in ")[-1].split(". Make room")[0]
    assert Path(kept, "weights").read_bytes() == bytes(2_000_000)


def test_a_local_tier_with_room_for_one_is_enough(tmp_path):
    assert "has no room for another" in on_tmpfs(tmp_path, "local", "3m", 4)
    assert steps_in(tmp_path / "shared") == [0, 1, 2, 3]


def test_a_local_tier_with_room_for_none_is_named(tmp_path):
    assert "step 0 does not fit in" in on_tmpfs(tmp_path, "local", "1m", 1, status=1)


def test_the_next_run_drains_what_a_failed_drain_kept(tiers):
    shared, local = tiers
    checkpoints = Checkpoints(*tiers, retry_s=0)
    (shared / "incoming").rmdir()
    (shared / "incoming").touch()
    save(checkpoints, 7)
    with pytest.raises(StokerError, match="local copy is kept"):
        checkpoints.close()
    assert latest(*tiers).tier == "local"
    (shared / "incoming").unlink()
    shutil.move(shared, away := shared.with_name("away"))
    with Checkpoints(*tiers) as afresh:
        assert afresh.latest() is None
    shutil.rmtree(shared)
    shutil.move(away, shared)
    with Checkpoints(*tiers) as again:
        assert (again.latest().step, again.latest().tier) == (7, "shared")
    assert list(local.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_stops_python_3_9_between_steps(tiers, number):
    code = """
import itertools, sys
from stoker.checkpoint import Checkpoints
checkpoints = Checkpoints(*sys.argv[1:])
checkpoints.should_stop()
print(flush=True)
step = next(n for n in itertools.count() if checkpoints.should_stop())
with checkpoints.save(step) as folder:
    (folder / "weights").touch()
print(step)
"""
    words = ["stoker", "run", "--", "env", "STOKER_LEAD_S=1e-6", TRAIN_PYTHON, "-c", code, *tiers]
    with psutil.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as trainer:
        trainer.stdout.readline()
        for process in (*trainer.children(), trainer):
            process.send_signal(number)
        step, message = trainer.communicate()
    assert (trainer.returncode, steps_in(tiers[0])) == (0, [int(step)])
    assert "saving and draining took" in message
    assert "Starting another" not in message


def test_a_signal_between_two_trainings_stops_the_second(tiers):
    with Checkpoints(*tiers) as first:
        assert not first.should_stop()
        signal.raise_signal(signal.SIGUSR1)
        with Checkpoints(*tiers) as second:
            assert second.should_stop()


def test_format_1_opens_and_a_newer_one_is_refused(tmp_path):
    found = latest(GOLDEN, tmp_path)
    assert (found.step, found.pins) == (20, ("best",))
    assert (found.folder / "weights").read_text() == "step 20"
    (listing,) = shutil.copytree(GOLDEN, tmp_path / "newer").glob("*/shard-0.json")
    listing.write_text(json.dumps({"format_version": 3}))
    with pytest.raises(StokerError, match="Upgrade Stoker"):
        latest(tmp_path / "newer")


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        ({"keep": 0}, {}, "keep is 0"),
        ({"when_behind": "drop"}, {}, '"wait" or "skip"'),
        ({"when_behind": "skip", "backlog": 1}, {}, "2 or more"),
        ({"local": "$NO_SUCH_NAME/x"}, {}, r"\$NO_SUCH_NAME is not set"),
        ({}, {"WORLD_SIZE": "4"}, "4 ranks must agree"),
    ],
)
def test_bad_options_are_named(tmp_path, monkeypatch, options, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StokerError, match=message):
        Checkpoints(tmp_path / "shared", **options)
    assert list(tmp_path.iterdir()) == []


def test_nested_defaults_in_the_local_folder_expand(tmp_path, monkeypatch):
    monkeypatch.setenv("OUTER", str(tmp_path))
    for text in ("${OUTER:-${NONE:-${NONE:-/x}}}/a", "${NONE:-${NONE:-${OUTER:-/x}}}/${NONE:-a}"):
        with Checkpoints(tmp_path / "shared", text) as checkpoints, checkpoints.save(0) as folder:
            (folder / "weights").touch()
        assert folder.is_relative_to(tmp_path / "a")


def test_retention_never_takes_the_fresh_the_pinned_or_a_live_jobs():
    for rng in map(random.Random, range(500)):
        names = {CheckpointName(rng.randint(1, 3), save, rng.randint(0, 9)) for save in range(12)}
        pins = {name: ["best"] * (rng.random() < 0.2) for name in names}
        fresh, keep = rng.choice(sorted(names)), rng.randint(1, 4)
        inherited = {name for name in names if name.run < fresh.run and rng.random() < 0.7}
        gone = set(expired(pins, fresh, keep, inherited))
        assert fresh not in gone
        assert len(names - gone) >= keep
        assert max((name for name in names if pins[name]), default=None) not in gone
        assert all(name in inherited or name.run == fresh.run for name in gone)


def test_all_is_synced_before_the_rename_that_makes_it_count(tmp_path, monkeypatch):
    """A kill leaves the page cache alone, so only the order of calls shows what a power cut does."""
    (tmp_path / "saved/deep").mkdir(parents=True)
    (tmp_path / "saved/deep/weights").write_text("x")
    listed = sync_and_list(tmp_path / "saved", 0, 1, []).with_checksums(tmp_path / "saved")
    tier, name, synced, real_fsync = (
        SharedTier(tmp_path / "shared"),
        CheckpointName(1, 1, 5),
        {},
        os.fsync,
    )
    tier.claim_run()

    def fsync(descriptor):
        synced.setdefault(bool(tier.names()), set()).add(os.fstat(descriptor).st_ino)
        real_fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    tier.receive(name, tmp_path / "saved", listed)
    assert tier.commit() == [name]
    parts = [tier.path(name), *tier.path(name).rglob("*")]
    assert {path.stat().st_ino for path in parts} <= synced[False]
    assert tier.folder.stat().st_ino in synced[True]
