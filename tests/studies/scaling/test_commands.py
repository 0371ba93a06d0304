"""The user's own command as a workload, on this machine."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import Project
from running import frameworks_python, quoted, run

from stoker.analysis.recorder.samples import Mark
from stoker.cluster.processes import describe_exit
from stoker.errors import StokerError
from stoker.studies.scaling import commands, estimated_throughput, throughput

CLIENTS = Path(__file__).parent / "clients"
ODD = "a 'b' \"c\" $(touch ran)"


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.text("a '\"$(`)\\\n*;{}", min_size=1).map(lambda text: f"/{text}/"))
def test_a_value_stays_text_however_its_placeholder_is_quoted(value):
    command = (
        """printf '%s\\0' {data} "{out}" 'x{data}' "$(printf %s {out})" "it's {data}" {other}"""
    )
    said = run(*commands.argv(command, {"out": value}), value).stdout.split("\0")
    assert said == [value, value, f"x{value}", value, f"it's {value}", "{other}", ""]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train {data}", "overwrites_nothing"),
        ("train {data} ${out}", "overwrites_nothing"),
        ("train {data} {output}", "Did you mean {out}"),
        ("train {out}", "cannot read a `copy`"),
    ],
)
def test_a_doubtful_command_is_refused(command, message):
    with pytest.raises(StokerError, match=message):
        commands.check(command, overwrites_nothing=False, is_copied=True)


def test_inference_leaves_out_start_up_and_the_first_burst():
    marks = [Mark(0, 1), *(Mark(60 + n, 500 * min(n, 1) + 20 + 50 * n) for n in range(20))]
    assert estimated_throughput.files_per_s({"a": marks, "b": marks}, 2, 8, 20) == pytest.approx(
        100
    )
    with pytest.raises(StokerError, match="on 1 of 2 node"):
        estimated_throughput.files_per_s({"a": marks, "b": marks[:1]}, 2, 8, 20)
    with pytest.raises(StokerError, match="no more files after 19 of 180 s"):
        estimated_throughput.files_per_s({"a": marks}, 1, 8, 180)


def test_a_failure_names_its_cause():
    killed = ["slurmstepd: error: Detected 1 oom_kill event in StepId=3.0."]
    assert "oom_kill" in describe_exit(1, killed)
    raised = ["Traceback:", "KeyError: 'x'", "=====", "srun: error: n1: task 0: Exited"]
    assert describe_exit(1, raised) == "exited with status 1: KeyError: 'x'"


@pytest.mark.slow
def test_an_endless_script_is_stopped_and_failures_are_retried_only_on_request(tmp_path):
    project = Project.create(tmp_path)
    reader = quoted(sys.executable, CLIENTS / "endless_reader.py") + " {data} {out}"
    own = {"dataset": ODD, "batch": 2, "duration": "4s", "files_per_sample": 2}
    project.configure(
        datasets={ODD: {"synthetic": "tokamak", "files": 20}},
        workloads={
            ODD: own | {"command": reader},
            "stuck": own | {"command": "sleep 600", "overwrites_nothing": True, "startup": "1s"},
        },
        scaling={"workloads": [ODD, "stuck"], "nodes": 1, "sources": "store", "profile": True},
    )
    project.snakemake("results/scaling.csv")
    endless, stuck = project.rows()
    assert (endless["status"], endless["throughput"], endless["cache"]) == (
        "ok",
        "inferred",
        "warm",
    )
    (log,) = tmp_path.glob("results/scaling/local/*/store/1-1.out/times")
    times = list(map(float, log.read_text().split()))
    steady = [time for time in times if time > times[0] + 0.2 * (times[-1] - times[0])]
    counted = len(steady) / (steady[-1] - steady[0])
    assert float(endless["samples_per_s"]) == pytest.approx(counted, rel=0.3)
    assert stuck["status"].startswith("start-up timed out")
    assert not (tmp_path / "ran").exists()
    (profile,) = tmp_path.glob("results/profiles/*.json")
    assert json.loads(profile.read_text())["name"].startswith(ODD)
    planned = project.snakemake("-n", "results/scaling.csv", "--config", "retry_failed=true").stdout
    assert planned.count("rule measure_point") == planned.count("workload=stuck") == 1


@pytest.mark.long
def test_an_unchanged_pytorch_script_has_exact_figures_unless_timing_is_off(tmp_path):
    project = Project.create(tmp_path)
    command = quoted(frameworks_python(), CLIENTS / "torch_reader.py") + " {data}"
    own = {"dataset": "d", "batch": 4, "command": command, "overwrites_nothing": True, "epochs": 2}
    project.configure(
        datasets={"d": {"synthetic": "tokamak", "files": 80}},
        workloads={"timed": own, "untimed": own | {"timing": False}},
        scaling={"workloads": ["timed", "untimed"], "nodes": 1, "sources": "shared"},
    )
    project.snakemake("results/scaling.csv")
    timed, untimed = project.rows()
    assert (timed["throughput"], untimed["throughput"]) == ("steps", "inferred")
    # A batch of 4 takes 0.1 s to load and 0.1 s to train on.
    for key in "samples_per_s", "later_samples_per_s":
        assert float(timed[key]) == pytest.approx(20, rel=0.15)
    assert float(timed["utilization"]) == pytest.approx(0.5, abs=0.07)
    (record,) = tmp_path.glob("results/scaling/local/timed/shared/1-1.json")
    assert json.loads(record.read_text())["samples"] == 2 * 80


def test_timed_steps_count_only_the_training_loader_and_only_on_all_ranks(tmp_path):
    def steps(loader, epoch, start_s, step_s, count):
        ends = (start_s + step_s * n for n in range(count))
        return [
            {"loader": loader, "epoch": epoch, "end_s": s, "samples": 8, "wait_s": 0.25}
            for s in ends
        ]

    log = steps("check", 0, 0, 0.5, 3) + steps("train", 1, 5, 1, 9) + steps("train", 2, 20, 0.5, 9)
    (tmp_path / "timed-n1-7.jsonl").write_text("".join(json.dumps(step) + "\n" for step in log))
    found = throughput.read_timed(tmp_path, ranks=1, stopped=False)
    keys = ("samples_per_s", "later_samples_per_s", "utilization", "samples")
    assert [found[key] for key in keys] == [8, 16, 0.75, 144]
    assert throughput.read_timed(tmp_path, ranks=2, stopped=False) is None
