"""A later epoch is timed on a subset, if `duration` ends the first."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import trees
from projects import Project
from running import TRAIN_PYTHON, frameworks_python, quoted, run

from stoker.analysis.recorder import samples, step_timing
from stoker.analysis.recorder.samples import Mark
from stoker.runtime.timing import subset
from stoker.studies.scaling import estimated_throughput

READER = quoted(sys.executable, Path(__file__).parent / "clients/epochs_reader.py")
FILES = 400


def sweep(tmp_path, sources, env=None, **workloads):
    project = Project.create(tmp_path / "project")
    files = {f"{number % 4}/{number}.jpg": b"x" * 5000 for number in range(FILES)}
    common = {"dataset": "d", "epochs": 20, "duration": "3s"}
    project.configure(
        datasets={"d": {"path": trees.write(tmp_path / "data", files)}},
        workloads={name: common | own for name, own in workloads.items()},
        scaling={"workloads": list(workloads), "nodes": 1, "sources": sources},
    )
    project.snakemake("results/scaling.csv", env=env)
    return project.rows()


@pytest.mark.slow
def test_a_cut_training_gets_its_later_epochs_from_a_subset(tmp_path):
    own = {"command": READER + " {data} {out}", "batch": 1}
    emulated, cached = sweep(tmp_path, "cache", own=own, emulated={"step_ms": 40, "batch": 2})
    for row in emulated, cached:
        assert 0 < float(row["subset_share"]) < 0.5 and float(row["timed_share"]) < 1 / 20
        assert float(row["later_samples_per_s"]) == pytest.approx(50, rel=0.3)
    assert float(cached["job_s"]) == pytest.approx(FILES * (0.068 + 19 * 0.02), rel=0.3)


@pytest.mark.slow
def test_a_dataset_that_the_page_cache_cannot_hold_has_cold_later_epochs(tmp_path):
    own = {"command": READER + " {data} {out}", "batch": 1}
    (row,) = sweep(tmp_path, "shared", {"SLURM_MEM_PER_NODE": 1}, own=own)
    assert float(row["later_samples_per_s"]) == pytest.approx(float(row["samples_per_s"]), rel=0.3)


@pytest.mark.slow
def test_a_script_that_ignores_the_subset_gets_no_time_for_the_whole_job(tmp_path):
    command = 'for file in {data}/*/*; do cat "$file" > {out}/copy; sleep 0.05; done'
    (row,) = sweep(tmp_path, "shared", shell={"command": command, "batch": 1})
    assert (row["status"], row["throughput"], row["unit"]) == ("ok", "inferred", "files")
    assert [row[key] for key in ("later_samples_per_s", "job_s", "node_hours")] == [""] * 3


def in_subset(python, code, data, steps=10):
    chosen = subset.Subset([str(data)], 0.1, steps, str(data.with_name("shown")))
    env = samples.environment({}, data, data.with_name("opens")) | step_timing.variables(True)
    said = run(python, "-c", code, data, env=env | {subset.VARIABLE: json.dumps(chosen)})
    return json.loads(said.stdout)


@pytest.mark.parametrize("python", [TRAIN_PYTHON, sys.executable], ids=["3.9", "newer"])
def test_every_way_of_listing_shows_the_same_subset_with_pairs_and_labels(python, tmp_path):
    names = [f"{kind}/{n}.{kind}" for kind in ("jpg", "png") for n in range(500)]
    data = trees.write(tmp_path / "data", dict.fromkeys([*names, "labels.csv", "rare/0.jpg"], b""))
    beside = trees.write(tmp_path / "data-2", dict.fromkeys(map(str, range(50)), b""))
    code = """import glob, json, os, pathlib, sys
top = sys.argv[1]
print(json.dumps([len(os.listdir(top + "-2")), *(sorted(os.path.relpath(p, top) for p in way) for way in (
    glob.glob(top + "/**/*.*", recursive=True),
    pathlib.Path(top).rglob("*.*"),
    [os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names],
))]))"""
    outside, shown, *others = in_subset(python, code, data)
    assert outside == len(list(beside.iterdir())) and others == [shown, shown]
    assert {"labels.csv", "rare/0.jpg"} < set(shown) and 60 < len(shown) < 140
    stems = [{Path(name).stem for name in shown if name[:3] == kind} for kind in ("jpg", "png")]
    assert stems[0] == stems[1]


@pytest.mark.long
def test_a_loader_with_an_index_keeps_to_one_subset_with_equal_steps_on_each_rank(tmp_path):
    code = """import json
from torch.utils.data import DataLoader, DistributedSampler
def epoch(number, rank):
    sampler = DistributedSampler(range(8000), 2, rank)
    sampler.set_epoch(number)
    loader = DataLoader(range(8000), 8, sampler=sampler, num_workers=rank)
    return [batch.tolist() for batch in loader]
print(json.dumps([[epoch(number, rank) for rank in (0, 1)] for number in (0, 1)]))"""
    epochs = in_subset(frameworks_python(), code, trees.write(tmp_path / "data", {"a": b""}), 40)
    assert [[len(batch) for batch in rank] for ranks in epochs for rank in ranks] == [[8] * 40] * 4
    first, second = ({n for rank in ranks for batch in rank for n in batch} for ranks in epochs)
    assert len(first & second) > 0.9 * len(second)


def test_opened_files_tell_the_first_epoch_from_later_ones():
    marks = [Mark(s, 10 * s if s <= 20 else 200 + 100 * (s - 20)) for s in range(1, 30)]
    point = SimpleNamespace(files_per_sample=2, hosts=2, ranks=2, option=lambda _: 1)
    found = estimated_throughput.read({"a": marks, "b": marks}, point, 400, None)
    assert [found["samples_per_s"], found["later_samples_per_s"]] == pytest.approx([10, 100])
    assert "cache" not in found


def test_with_packs_the_cache_source_is_a_later_run_from_a_cold_pack(tmp_path):
    emulated = {"step_ms": 1, "batch": 20, "epochs": 1}
    (row,) = sweep(tmp_path, "cache", {"STOKER_PACKS": tmp_path / "packs"}, emulated=emulated)
    (record,) = Project(tmp_path / "project").records("local")
    (node,) = record["store"]
    assert (node["cached"]["packs"]["read_files"], row["cache"]) == (FILES, "cold")
