"""MLPerf Storage's presets, and the rules beside which the report quotes their passing marks."""

import pytest
import sweeps
from projects import Project

from stoker.config import loader
from stoker.config.settings import Settings
from stoker.config.site import Site
from stoker.errors import StokerError
from stoker.project.provenance import FILE_NAME, Provenance
from stoker.report.sections import mlperf
from stoker.studies.engine.planning import Planner
from stoker.studies.scaling import workloads

OWN_PROGRAM = "The benchmark's own program, mlpstorage"
# 1.2 million files on a host of 64 GiB, as the rules want it.
BY_THE_RULES = {"batch": 24, "step_ms": 47.55, "epochs": 8, "passing_utilization": 0.85}
BY_THE_RULES |= {"epoch_samples": 1.2e6, "dataset_bytes": 322_957 * 10**6, "kind": "emulated"}
BY_THE_RULES |= {"notes": [{"host_memory_bytes": 64 << 30}]}


def driver_options(**workload):
    config = {
        "datasets": {"d": {"builtin": "mnist"}},
        "workloads": {"w": workload | {"dataset": "d"}},
    }
    planner = Planner(loader.validate(Settings, [("config.yaml", config)]), Site(), "slurm")
    return set(workloads.point_for(planner, "w", "shared", 1).driver_options)


def reported(results, repeats=6, workload=None, **changes):
    records = [sweeps.point("shared", n, 100, 10, **BY_THE_RULES | changes) for n in range(repeats)]
    records[0].write(results / "scaling/slurm/w/shared/1-1.json")
    config = {"workloads": {"w": (workload or {"emulate": "retinanet"}) | {"dataset": "d"}}}
    provenance = Provenance(launcher="slurm", versions={}, site={}, config=config)
    (results / FILE_NAME).write_text(provenance.model_dump_json())
    return list(mlperf.sections(sweeps.write(records, results)))


def unmet(section):
    rules = section.blocks[0].rows
    return list(rules["rule"][rules["met"] != "yes"])


@pytest.mark.parametrize(
    ("workload", "batch", "step_ms"),
    [
        ({"emulate": "RetinaNet"}, 24, 47.55),
        ({"emulate": "retinanet", "accelerator": "MI355"}, 32, 63.4),
        ({"emulate": "unet3d", "accelerator": "b200"}, 7, 162),
        ({"emulate": "unet3d"}, 7, 323),
        ({"emulate": "unet3d", "accelerator": "mi355", "step_ms": 150.5}, 7, 150.5),
    ],
)
def test_an_accelerator_gives_the_batch_and_the_step(workload, batch, step_ms):
    assert {f"--batch={batch}", f"--step-ms={step_ms}"} < driver_options(**workload)


def test_an_accelerator_without_a_published_step_is_refused():
    with pytest.raises(
        StokerError, match=r"retinanet on h100\. Give step_ms, or choose b200 or mi355"
    ):
        driver_options(emulate="retinanet", accelerator="h100")


def test_even_a_run_by_the_rules_is_no_result(tmp_path):
    (section,) = reported(tmp_path)
    assert "passes retinanet at 85%" in section.answers[0]
    assert "reached 90.0% from the shared files. This is no MLPerf result" in section.answers[0]
    assert unmet(section) == [OWN_PROGRAM]


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"repeats": 5}, "A warm-up and five runs"),
        ({"timed_share": 0.5}, "8 whole epochs"),
        ({"epochs": 3}, "8 whole epochs"),
        ({"step_ms": 60}, "A batch of 24 every 47.55 ms"),
        ({"dataset_bytes": 10**12}, "Files of 323 kB, with 1 sample"),
        ({"notes": [{"host_memory_bytes": 80 << 30}]}, "Data of 5 times the hosts' memory"),
        ({"notes": []}, "Data of 5 times the hosts' memory"),
        ({"ranks": 101}, "At least 500 steps an epoch"),
    ],
)
def test_each_broken_rule_is_named(tmp_path, changes, rule):
    (section,) = reported(tmp_path, **changes)
    assert unmet(section) == [rule, OWN_PROGRAM]


def test_no_mark_is_quoted_for_a_preset_that_was_not_run(tmp_path):
    assert reported(tmp_path, workload={"emulate": "unet3d"}) == []


@pytest.mark.long
def test_a_real_sweep_is_held_against_the_rules(tmp_path):
    project = Project.create(tmp_path)
    project.configure(
        datasets={"d": {"synthetic": "imagenet", "files": 400}},
        workloads={
            "w": {"emulate": "retinanet", "accelerator": "mi355", "epochs": 8, "dataset": "d"}
        },
        scaling={"workloads": "w", "nodes": 1, "sources": "shared"},
    )
    project.snakemake("scaling_sweep")
    (section,) = mlperf.sections(tmp_path / "results")
    assert list(section.blocks[0].rows["met"]) == [
        "yes",
        "yes",
        "no",
        "no",
        "no",
        "yes",
        "no",
        "no",
    ]
    assert "passes retinanet at 85%" in (tmp_path / "reports/report.html").read_text()
