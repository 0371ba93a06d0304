"""The Keras callbacks. test_requeue.py runs them with Horovod."""

import json
from pathlib import Path

import pytest
from running import TRAIN_PYTHON, frameworks_python, stoker

from stoker import checkpoint


@pytest.fixture(params=[2, pytest.param(3, marks=pytest.mark.long)])
def client(request, tmp_path):
    """Runs a script with Keras 2 or 3, and returns what it prints."""
    python, backend = (
        (TRAIN_PYTHON, "tensorflow") if request.param == 2 else (frameworks_python(), "torch")
    )

    def call(name, *arguments, status=0):
        script = Path(__file__).parent / "clients" / name
        env = {"STOKER_STEPS": tmp_path, "KERAS_BACKEND": backend}
        done = stoker("run", "--", python, script, *arguments, cwd=tmp_path, env=env, status=status)
        assert "warning: another job" not in done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return call


def test_a_fit_that_stops_inside_an_epoch_resumes_to_the_same_weights(client, tmp_path):
    fits = client("fit_alone.py")[0] + client("fit_alone.py", "again")[0]
    straight, _, resumed, again = fits
    assert [fit["steps"] for fit in fits] == [[0, 15], [0, 7], [7, 15], [15, 15]]
    assert [fit["status"] for fit in fits] == [0, checkpoint.STOPPED_EARLY, 0, 0]
    assert straight["weights"] == resumed["weights"] == again["weights"]
    assert checkpoint.latest(tmp_path / "cut", pin="best").step % 5 == 0
    reported = map(json.loads, (tmp_path / "rank-0.jsonl").read_text().splitlines())
    assert [step["samples"] for step in reported] == [4] * 30


@pytest.mark.slow
def test_each_fit_of_a_script_trains_and_resumes_its_own(client, tmp_path):
    lines = client("several_fits.py", "plain", 6, status=checkpoint.STOPPED_EARLY)
    plain, cut = lines[:7], lines[7:]
    again = client("several_fits.py", 7, status=checkpoint.STOPPED_EARLY)
    resumed = client("several_fits.py")
    assert [fit["epochs"] for fit in plain] == [3, 3, 1, 2, 1, 3, 3]
    assert cut == plain[:5]
    assert [fit["epochs"] for fit in again] == [0, 0, 0, 0, 1, 1]
    assert [fit["epochs"] for fit in resumed] == [0, 0, 0, 0, 1, 0, 1]
    assert [fit["weight"] for fit in resumed] == pytest.approx([fit["weight"] for fit in plain])
    assert len({round(fit["weight"], 3) for fit in plain}) == 7
    assert checkpoint.latest(tmp_path / "run").step == 12
