"""The Keras callbacks. test_requeue.py runs them with Horovod."""

import json
from pathlib import Path

import pytest
from running import TRAIN_PYTHON, frameworks_python, stoker

from stoker import checkpoint


@pytest.mark.parametrize("version", [2, pytest.param(3, marks=pytest.mark.long)])
def test_a_fit_that_stops_inside_an_epoch_resumes_to_the_same_weights(tmp_path, version):
    python, backend = (
        (TRAIN_PYTHON, "tensorflow") if version == 2 else (frameworks_python(), "torch")
    )
    client = Path(__file__).parent / "clients/fit_alone.py"
    env = {"STOKER_STEPS": tmp_path, "KERAS_BACKEND": backend}
    fits = json.loads(stoker("run", "--", python, client, cwd=tmp_path, env=env).stdout)
    straight, _, resumed, again = fits
    assert [fit["steps"] for fit in fits] == [[0, 15], [0, 7], [7, 15], [15, 15]]
    assert [fit["status"] for fit in fits] == [0, checkpoint.STOPPED_EARLY, 0, 0]
    assert straight["weights"] == resumed["weights"] == again["weights"]
    assert checkpoint.latest(tmp_path / "cut", pin="best").step % 5 == 0
    reported = map(json.loads, (tmp_path / "rank-0.jsonl").read_text().splitlines())
    assert [step["samples"] for step in reported] == [4] * 30
