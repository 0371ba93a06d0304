"""A training on a real GPU. $GPU_PYTHON names a Python with CUDA's PyTorch, torchvision and safetensors."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from projects import Project
from running import quoted, run, stoker, stoker_json

PYTHON = os.environ.get("GPU_PYTHON")
TRAINING = Path(__file__).parent / "clients/train_on_gpu.py"
IMAGES = 2000
PREPARE = f"""import pathlib, torch, torchvision, safetensors.torch
for number in range({IMAGES}):
    (folder := pathlib.Path(f"data/images/{{number % 10}}")).mkdir(parents=True, exist_ok=True)
    pixels = torch.randint(256, (3, 96, 96), dtype=torch.uint8)
    torchvision.io.write_jpeg(pixels, f"{{folder}}/{{number}}.jpg")
safetensors.torch.save_file(torchvision.models.resnet18().state_dict(), "data/model.safetensors")"""

pytestmark = [pytest.mark.long, pytest.mark.skipif(not PYTHON, reason="$GPU_PYTHON is not set.")]


@dataclass
class Training:
    top: Path
    expected: str = ""

    def words(self, out):
        return [
            PYTHON,
            TRAINING,
            self.top / "data/images",
            self.top / "data/model.safetensors",
            out,
        ]

    def run(self, out, *before, options=(), env=None):
        out.mkdir(exist_ok=True)
        env = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"} | (env or {})
        return run(*before, *self.words(out), *options, env=env)

    def served(self, tmp_path, *options, **settings):
        """Returns what the run printed, and its node's figures."""
        stats = tmp_path / "stats.json"
        before = ["stoker", "run", *options, f"--local={tmp_path}/local", f"--stats={stats}", "--"]
        done = self.run(tmp_path / "out", *before, **settings)
        print(done.stderr)
        return done.stdout, json.loads(stats.read_text())["nodes"][0]


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    made = Training(tmp_path_factory.mktemp("training"))
    run(PYTHON, "-c", PREPARE, cwd=made.top)
    made.expected = made.run(made.top / "out").stdout
    return made


def environment():
    return run(PYTHON, "-c", "import sys; print(sys.prefix)").stdout.strip()


def test_cached_data_a_cached_environment_and_buffered_saves_train_alike(training, tmp_path):
    options = [f"--cache={training.top}/data", f"--cache={environment()}"]
    options += [f"--packs={tmp_path}/packs", f"--buffer={tmp_path}/out"]
    for key in ("added_files", "read_files"):
        printed, node = training.served(tmp_path, *options)
        assert printed == training.expected
        assert node["cached"]["packs"][key] > IMAGES + 500
        assert node["buffer"]["buffered_files"] >= 2
        for path in (training.top / "out").glob("*.safetensors"):
            assert (tmp_path / "out" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("options", [[], ["--snapshot"]], ids=["checked", "snapshot"])
def test_a_pack_trains_alike(training, tmp_path, options):
    stoker("pack", training.top / "data", "-o", tmp_path / "pack")
    printed, node = training.served(tmp_path, f"--mount={tmp_path}/pack", *options)
    assert printed == training.expected
    assert node["local_reads"] > 2 * IMAGES


def test_what_a_cached_environment_has_compiled_works_after_its_job(training, tmp_path):
    caches = {
        "TORCHINDUCTOR_CACHE_DIR": tmp_path / "kept",
        "TRITON_CACHE_DIR": tmp_path / "kept/triton",
    }
    settings = {"options": ["--compile"], "env": caches}
    printed, _ = training.served(tmp_path, f"--cache={environment()}", **settings)
    assert any((tmp_path / "kept").rglob("*.cubin"))
    assert not run("grep", "-rlF", tmp_path / "local", tmp_path / "kept", status=None).stdout
    assert training.run(tmp_path / "out", **settings).stdout == printed


def test_a_profile_counts_the_workers_reads_and_times_the_steps(training, tmp_path):
    done = training.run(tmp_path / "out", "stoker", "profile", f"--out={tmp_path}/profile", "--")
    assert done.stdout == training.expected
    images = training.top / "data/images"
    counted = stoker_json("parse", "darshan", tmp_path / "profile", "--under", images)
    size = sum(path.stat().st_size for path in images.glob("*/*"))
    assert counted["posix"]["bytes_read"] >= 2 * size
    print(advice := stoker("advise", tmp_path / "profile").stdout)
    assert "small-files" in advice


def test_a_sweep_has_the_gpus_name_and_utilization(training, tmp_path):
    # `make setup` would also make the environment for Horovod.
    stoker("init", tmp_path / "project")
    run(tmp_path / "project/scripts/setup")
    project = Project(tmp_path / "project")
    loop = f"for _ in 1 2 3; do {quoted(PYTHON, TRAINING)} {{data}}/images {{data}}/model.safetensors {{out}}; done"
    own = {"command": loop, "dataset": "d", "batch": 50, "gpus_per_node": 1, "python": PYTHON}
    project.configure(
        datasets={"d": {"path": training.top / "data"}},
        workloads={"own": own},
        scaling={"workloads": ["own"], "nodes": 1, "sources": ["shared", "cache"]},
    )
    project.snakemake("results/scaling.csv")
    name = run("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").stdout.splitlines()[0]
    print(rows := project.rows())
    assert [(row["status"], row["gpus"], row["gpu"]) for row in rows] == [("ok", "1", name)] * 2
    assert all(0 < float(row["gpu_utilization"]) <= 1 for row in rows)
