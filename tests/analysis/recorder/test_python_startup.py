"""Timing a Python from inside changes nothing that its script can see, and never fails it."""

import sys

import pytest
from profiles import sidecars
from running import TRAIN_PYTHON, python, quoted, run, stoker, stoker_json

SEEN = """
import os, sys, traceback, warnings
print(getattr(sys.modules.get("sitecustomize"), "OWNER", None), os.environ.get("PYTHONPATH"), sys.path)
print(sorted({"torch", "keras", "tensorflow", "stoker", "ctypes"} & sys.modules.keys()))
import warns
try:
    import fails
except ValueError:
    traceback.print_exc()
"""
SLOW_IMPORT = "import time; time.sleep(0.3)"


@pytest.mark.parametrize("program", [sys.executable, TRAIN_PYTHON], ids=["3.12", "3.9"])
@pytest.mark.parametrize("own", ["", "OWNER = 'me'", "1 / 0"], ids=["none", "own", "broken"])
def test_a_script_sees_what_it_would_without_stoker(tmp_path, program, own):
    if own:
        (tmp_path / "sitecustomize.py").write_text(own)
    (tmp_path / "warns.py").write_text("import warnings; warnings.warn('old', stacklevel=2)")
    (tmp_path / "fails.py").write_text("raise ValueError")
    words = ["env", f"PYTHONPATH={tmp_path}", program, "-B", "-c", SEEN]
    plain, timed = run(*words), stoker("profile", "--out", tmp_path / "out", "--", *words)
    assert timed.stdout == plain.stdout and plain.stdout.startswith(
        "me " if "me" in own else "None"
    )
    assert timed.stderr.splitlines()[:-1] == plain.stderr.splitlines()


@pytest.mark.parametrize("option", [[], ["--no-timing"]])
def test_imports_are_timed_under_a_path_of_the_jobs_own_unless_that_is_turned_off(tmp_path, option):
    (tmp_path / "slow.py").write_text(SLOW_IMPORT)
    script = f"export PYTHONPATH={quoted(tmp_path)}; {quoted(*python('import slow'))}"
    stoker("profile", "--out", tmp_path / "out", *option, "--", "sh", "-c", script)
    advice = stoker_json("advise", tmp_path / "out")
    assert (advice["time_details"]["imports_s"] >= 0.3) == (not option)
    assert ("--no-timing was given" in advice["unseen"][0]) == bool(option)
    assert "No findings" not in stoker("advise", tmp_path / "out").stdout


def test_a_framework_that_has_changed_costs_one_warning(tmp_path):
    (tmp_path / "torch/utils/data").mkdir(parents=True)
    (tmp_path / "torch/utils/data/dataloader.py").write_text("print('imported')")
    words = python("import torch.utils.data.dataloader; print('trained')")
    done = stoker("profile", "--out", tmp_path / "out", "--", *words, cwd=tmp_path)
    assert done.stdout == "imported\ntrained\n"
    assert done.stderr.count("steps are not timed") == 1
    assert not any(process.waits for process in sidecars(tmp_path / "out"))


def test_keras_trains_to_the_same_weights_and_still_saves(tmp_path):
    code = """
import sys, numpy as np, tensorflow as tf
tf.keras.utils.set_random_seed(0)
x = np.arange(40, dtype="f4").reshape(10, 4) / 40
data = tf.data.Dataset.from_tensor_slices(({"x": x}, x[:, :1])).batch(4)
def fit(**options):
    tf.keras.utils.set_random_seed(0)
    given = tf.keras.Input([4], name="x")
    model = tf.keras.Model(given, tf.keras.layers.Dense(1)(given))
    model.compile("sgd", "mse", **options)
    model.fit(data, epochs=2, validation_data=data, verbose=0)
    return model
models = [fit(), fit(run_eagerly=True), fit(steps_per_execution=2)]
with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
    models.append(fit())
for model in models:
    np.testing.assert_allclose(model.predict(x, verbose=0), models[1](x), rtol=1e-5)
models[0].save(sys.argv[1])
tf.keras.models.load_model(sys.argv[1])
"""
    done = stoker(
        "profile", "--out", tmp_path / "out", TRAIN_PYTHON, "-c", code, tmp_path / "model"
    )
    assert "stoker: warning" not in done.stderr
    (trainer,) = (process for process in sidecars(tmp_path / "out") if process.waits)
    trained = [wait.samples for wait in trainer.waits if wait.is_training and wait.samples]
    assert trained == [4, 4, 2] * 2 * 4
    assert len(trainer.saves) == 1
