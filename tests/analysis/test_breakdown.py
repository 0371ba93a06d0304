"""The breakdown of unchanged trainings, against the delays that were put into them."""

import json
import re
import time
from pathlib import Path

import pytest
from profiles import sidecars
from running import TRAIN_PYTHON, frameworks_python, stoker, stoker_json

CLIENTS = Path(__file__).parent / "clients"
# As in clients/delayed.py.
LOADING_S, SAVING_S, SAMPLES = 2 * 10 * 0.16, 2 * 1.0, 2 * 10 * 4


def profiled(tmp_path, *words, **options):
    """Return the advice, and the true parts: by the script's stopwatch, or else by its delays."""
    printed = stoker("profile", "--out", tmp_path / "out", "--", *words, tmp_path, **options).stdout
    said = [json.loads(line) for line in printed.splitlines() if line.startswith('{"')]
    launched_at = sidecars(tmp_path / "out")[0].invocation.start_s

    def total(key):
        return sum(line.get(key, 0) for line in said)

    truth = {
        "startup_s": total("began_at") - launched_at,
        "input_wait_s": total("wait_s") or LOADING_S,
        "checkpoint_s": total("save_s") or SAVING_S,
    }
    return stoker_json("advise", tmp_path / "out"), truth


def check(advice, truth):
    found = dict(advice["time"])
    total_s = found.pop("total_s")
    truth["other_s"] = total_s - sum(truth.values())
    worst = max(abs(found[key] - truth[key]) / total_s for key in truth)
    print(f"worst part: {worst:.1%} of {total_s:.1f} s", found, truth)
    assert found == pytest.approx(truth, abs=0.1 * total_s)
    # A long import must not make the margin so wide that a missing part would pass.
    for key in "input_wait_s", "checkpoint_s":
        assert found[key] == pytest.approx(truth[key], rel=0.3)
    assert sum(found.values()) == pytest.approx(total_s)
    details = advice["time_details"]
    assert details["basis"] == "steps" and not advice["unseen"]
    assert 0.3 < details["imports_s"] < found["startup_s"] - 1.5
    assert details["storage_s"] < 0.1 * found["input_wait_s"]


def samples(tmp_path):
    return sum(wait.samples for process in sidecars(tmp_path / "out") for wait in process.waits)


@pytest.mark.slow
def test_keras_2_with_tf_data(tmp_path):
    started = time.time()
    advice, truth = profiled(tmp_path, TRAIN_PYTHON, CLIENTS / "keras_job.py", "tf.data")
    check(advice, truth)
    assert advice["time"]["total_s"] < time.time() - started
    assert samples(tmp_path) == SAMPLES
    assert {finding["rule"] for finding in advice["findings"]} == {
        "slow-decoding",
        "checkpoint-stall",
    }
    text = stoker("advise", tmp_path / "out").stdout
    assert re.match(
        r"The job took .*\n +start-up .*imports.*\n +waiting for input .*decoding", text
    )
    assert text.splitlines()[-1] == advice["command"]


@pytest.mark.long
def test_keras_3_on_pytorch(tmp_path):
    words = [frameworks_python(), CLIENTS / "keras_job.py", "sequence"]
    check(*profiled(tmp_path, *words, env={"KERAS_BACKEND": "torch"}))
    assert SAMPLES <= samples(tmp_path) <= SAMPLES + 8


@pytest.mark.long
@pytest.mark.parametrize("way", ["loop", "fork", "spawn", "lightning", "transformers"])
def test_pytorch(tmp_path, way):
    advice, truth = profiled(tmp_path, frameworks_python(), CLIENTS / "torch_job.py", way)
    check(advice, truth)
    # The plain loops also look at one batch.
    assert samples(tmp_path) == SAMPLES + 4 * (way in ("loop", "fork", "spawn"))


@pytest.mark.long
def test_ranks_under_torchrun_share_their_cores(tmp_path):
    launcher = [frameworks_python(), "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--standalone", "--local-addr=127.0.0.1"]
    advice, _ = profiled(tmp_path, *launcher, CLIENTS / "torch_job.py", "loop")
    trainers = [process for process in sidecars(tmp_path / "out") if process.waits]
    assert sorted(process.rank for process in trainers) == [0, 1]
    assert advice["time"]["input_wait_s"] == pytest.approx(LOADING_S, rel=0.3)
    (fix,) = (one["fix"] for one in advice["findings"] if one["rule"] == "slow-decoding")
    assert f"num_workers={min(max(trainers[0].cores // 2, 1), 8)}," in fix


@pytest.mark.long
def test_a_loader_inside_a_compiled_function_gets_no_new_warning(tmp_path):
    code = """import torch
loader = torch.utils.data.DataLoader(torch.arange(8.0), 2)
@torch.compile(backend="eager")
def total():
    result = 0
    for batch in loader:
        result = result + batch.sum()
    return result
print(total().item())"""
    done = stoker("profile", "--out", tmp_path / "out", "--", frameworks_python(), "-c", code)
    assert done.stdout == "28.0\n" and "Dynamo" not in done.stderr
