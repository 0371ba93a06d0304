"""The papers' models."""

import json

import pytest
from projects import Project
from running import TRAIN_PYTHON, stoker

DATASETS = {
    "photos": {"synthetic": "caltech", "files": 64, "scale": 0.3},
    "em": {"synthetic": "em", "files": 64, "scale": 0.003},
    "tokamak": {"synthetic": "tokamak", "files": 64},
}


@pytest.mark.parametrize(
    ("model", "dataset"),
    [
        ("frnn", "tokamak"),
        pytest.param("alexnet", "photos", marks=pytest.mark.long),
        pytest.param("resnet50", "photos", marks=pytest.mark.long),
        pytest.param("srgan", "em", marks=pytest.mark.long),
    ],
)
@pytest.mark.slow
def test_the_loss_falls_on_two_ranks_through_the_store(model, dataset, tmp_path):
    project = Project.create(tmp_path)
    project.configure(
        datasets={dataset: DATASETS[dataset]},
        workloads={
            "w": {"model": model, "small": True, "dataset": dataset, "batch": 8, "epochs": 8}
        },
        scaling={"workloads": "w", "nodes": 2, "sources": "store"},
    )
    project.snakemake("results/scaling/local/w/store/2-1.json")
    record = project.records("local")[0]
    assert record["status"] == "ok"
    first, second = record["notes"]
    assert first["weights"] == second["weights"]
    assert first["last_loss"] < 0.95 * first["first_loss"]
    assert first["joined_ranks"] == 2 and first["allreduce_mb_per_s"] > 0


@pytest.mark.long
def test_the_full_models_have_their_published_sizes():
    code = """from stoker.runtime.training import models as m
full = [m.alexnet(1000), m.resnet50(1000), *m.srgan(), m.frnn(14)]
print([sum(int(w.shape.num_elements()) for w in x.trainable_weights or x.weights) for x in full])"""
    counts = json.loads(stoker("run", TRAIN_PYTHON, "-c", code).stdout)
    assert counts[:2] == [62_378_344, 25_557_032]
    assert counts[2:] == pytest.approx([1.53e6, 23.6e6, 20.0e6, 0.493e6], rel=0.01)
