"""The `checkpoint` target with `emulate`: MLPerf Storage's sharded saves and restores."""

import re
import zlib

import pytest
from projects import Project
from running import ROOT, TRAIN_PYTHON, on_cluster, run

from stoker.config import loader
from stoker.config.settings import Settings
from stoker.config.site import Site
from stoker.errors import StokerError
from stoker.report.sections import checkpoint as report
from stoker.studies import checkpoint
from stoker.studies.engine.planning import Planner

GIB = 1 << 30
TIERS = {"slow": {"path": "slow"}, "fast": {"path": "$LOCAL_SCRATCH", "local": True}}


def planned(**section):
    settings = loader.validate(Settings, [("config.yaml", {"tiers": TIERS, "checkpoint": section})])
    return list(checkpoint.plan(Planner(settings, Site(), "slurm")))


def unmet(project):
    (section,) = report.sections(project.folder / "results")
    rules = section.blocks[-1].rows
    return list(rules["rule"][rules["met"] != "yes"])


@pytest.mark.parametrize(
    ("model", "nodes", "gib"),
    [
        ("Llama3-8B", 1, 105),
        ("llama3-70b", 8, 912),
        ("llama3-405b", 64, 5290),
        ("llama3-1t", 128, 18e3),
    ],
)
def test_by_default_a_model_has_its_published_size(model, nodes, gib):
    (job,) = planned(emulate=model)
    assert (job.shape.nodes, job.shape.ranks_per_node, job.shape.gpus_per_node) == (nodes, 8, 0)
    assert job.spec.disk_space().shared == pytest.approx(10 * gib * GIB, rel=0.002)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"scale": 0.1}, "scale has no effect on AlexNet. Add emulate."),
        ({"emulate": "llama3-8b", "steps": 40}, "steps has no effect with emulate. Remove it."),
        ({"emulate": "llama3-8b", "tiers": "fast"}, "needs a tier that is not local"),
        ({"emulate": "llama3-8b", "scale": 10}, "checkpoint.scale"),
        ({"emulate": "llama3-7b"}, "llama3-70b"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(section, message):
    with pytest.raises(StokerError, match=re.escape(message)):
        planned(**section)


def test_shards_cannot_be_compressed_or_mistaken_for_each_other(tmp_path):
    def drive(*options, status=0):
        driver = [TRAIN_PYTHON, "-B", "-m", "stoker.runtime.training.shards", tmp_path]
        env = {"PYTHONPATH": ROOT / "src/stoker/runtime/inprocess"}
        return run(*driver, 4096, 9 << 20, "--saves=2", *options, env=env, status=status)

    drive()
    drive("--restore=1")
    first, second = (tmp_path / f"step-{step}/rank-0.optimizer" for step in (0, 1))
    both = first.read_bytes() + second.read_bytes()
    assert len({both[at : at + 4096] for at in range(0, len(both), 4096)}) == (18 << 20) // 4096
    assert len(zlib.compress(both[: 1 << 20])) > 0.99 * (1 << 20)
    first.replace(second)
    drive("--saves=1")
    assert f"{second} is not as it was saved" in drive("--restore=1", status=1).stderr


@pytest.mark.slow
def test_on_a_laptop(tmp_path):
    project = Project.create(tmp_path / "my project")
    tiers = {
        "slow": {"path": tmp_path / "slow"},
        "fast": {"path": tmp_path / "fast", "local": True},
    }
    section = {
        "emulate": "llama3-8b",
        "ranks_per_node": 2,
        "scale": 1 / 2048,
        "saves": 1,
        "runs": 2,
    }
    project.configure(tiers=tiers, checkpoint=section)
    project.snakemake("checkpoint")
    direct, buffered = project.rows("checkpoint")
    assert (direct["method"], buffered["method"], direct["kind"]) == (
        "direct",
        "run-buffer",
        "emulated",
    )
    assert int(direct["checkpoint_bytes"]) == 105 * GIB // 8 * 2 // 2048
    # The weights are under 4 MiB, so only the optimizer's six sevenths are buffered.
    assert float(buffered["buffered_share"]) == pytest.approx(6 / 7, abs=1e-3)
    assert "8 ranks" in unmet(project) and "Shards of full size" in unmet(project)
    assert (project.folder / "reports/figures/checkpoint_shards.png").exists()
    assert [*(tmp_path / "slow").iterdir(), *(tmp_path / "fast").iterdir()] == []


@pytest.mark.long
def test_on_limited_links(tmp_path):
    project = Project.create(tmp_path / "my project")
    section = {"emulate": "llama3-8b", "nodes": 4, "ranks_per_node": 2, "scale": 0.001}
    section |= {"saves": 2, "pause": "3s", "runs": 2}
    project.configure(tiers=TIERS | {"slow": {"path": "$SHARED_FS"}}, checkpoint=section)
    script = f"{ROOT}/scripts/cluster/limit-link 100mbit; snakemake --profile=slurm checkpoint"
    done = on_cluster(4, "bash", "-ec", script, shared_fs=True, cwd=project.folder)
    assert "left in local scratch" not in done.stderr
    rows = project.rows("checkpoint")
    assert [(row["method"], row["ranks"], row["cache"]) for row in rows] == [
        (method, "8", "cold") for method in ("direct", "run-buffer")
    ]
    for row in rows:
        # Every byte crosses a link of 12.5 MB/s before it is durable, and again when it is restored.
        least_s = 0.9 * int(row["checkpoint_bytes"]) / int(row["nodes"]) / 12.5e6
        assert float(row["stall_s"]) + float(row["last_drain_s"]) > least_s
        assert float(row["restore_s"]) > least_s
    assert "8 ranks" not in unmet(project) and "More than 4 ranks a host" in unmet(project)
