"""Predictions, on clusters whose behaviour is known."""

import math
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.report.sections import scaling
from stoker.studies.prediction import prediction
from stoker.studies.prediction.ceiling import Baseline
from stoker.studies.scaling.records import PointRecord
from stoker.studies.tabulating import Tabulation

KNOWN = {"workload": "w", "repeat": 1, "launcher": "slurm", "status": "ok", "cache": "cold"}
KNOWN |= {"batch": 100, "epochs": 3, "threads": 1, "files_per_sample": 1, "timed_share": 1}
KNOWN |= {"dataset_files": 10**5, "dataset_bytes": 10**10, "stored_bytes": 10**10}
KNOWN |= {"epoch_samples": 10**5, "timed_s": 60}
SOURCES = ("cache", "shared", "staged", "store")


def measured(source, nodes, limit):
    """A tier gives `limit` samples a second, and no page cache holds the dataset."""
    step_s = 1 + 0.02 * math.log2(nodes)
    fed = nodes * 100 / step_s
    first = fed if source == "staged" else min(fed, limit)
    later = first if source == "shared" else fed
    figures = {"samples_per_s": first, "utilization": first / fed, "step_ms": 1000 * step_s}
    figures |= {"later_samples_per_s": later, "later_utilization": later / fed}
    start_s = 20 + nodes / 10 + (source == "staged") * 10**5 / limit
    figures["job_s"] = start_s + 10**5 * (1 / first + 2 / later)
    figures["store"] = [{"shared_bytes": 10**10, "stage_s": 10**5 / limit}] * (source == "store")
    return PointRecord(**KNOWN, **figures, source=source, nodes=nodes, ranks=nodes, gpus=4 * nodes)


def sweep(limit, sources=("shared", "store")):
    return [measured(source, nodes, limit) for source in sources for nodes in (1, 2, 4)]


def baseline(limit):
    rows = [("files", n, size, limit * 10**5 / size) for n in (1, 2) for size in (10**4, 10**6)]
    streamed = [("read", nodes, limit * 10**5 / 2**20) for nodes in (1, 2)]
    return Baseline(
        rates=pd.DataFrame(streamed, columns=["test", "nodes", "rate"]),
        reads=pd.DataFrame(rows, columns=["source", "nodes", "file_bytes", "files_per_s"]),
    )


@pytest.mark.parametrize(
    ("limit", "tier"), [(150, Baseline()), (900, baseline(900)), (10**6, baseline(10**6))]
)
def test_the_limit_comes_from_starved_points_or_the_baseline(limit, tier):
    predicted = prediction.predict(sweep(limit, SOURCES), [4, 16, 33], tier)
    assert [(point.source, point.nodes) for point in predicted] == [(s, 16) for s in SOURCES]
    figures = {"samples_per_s", "later_samples_per_s", "job_s"}
    for point in predicted:
        truth = measured(point.source, 16, limit).model_dump(include=figures)
        assert point.model_dump(include=figures) == pytest.approx(truth)


@pytest.mark.parametrize(("on_four", "on_sixteen"), [(150 / (1 - 0.34), 165), (400 / 1.04, 1481)])
def test_the_page_cache_helps_a_large_job_only_if_its_nodes_keep_their_files(on_four, on_sixteen):
    *small, last = sweep(150, ["shared"])
    small = [
        p.model_copy(update={"later_samples_per_s": 100 / p.step_ms * 1000 * p.nodes})
        for p in small
    ]
    last = last.model_copy(update={"later_samples_per_s": on_four})
    (point,) = prediction.predict([*small, last], [16], Baseline())
    assert point.later_samples_per_s == pytest.approx(on_sixteen, rel=0.01)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.floats(20, 5000), st.integers(5, 32))
def test_without_a_baseline_the_range_still_holds_the_truth(limit, nodes):
    for point in prediction.predict(sweep(limit, SOURCES), [nodes], Baseline()):
        low, high = point.predicted_range
        assert low <= point.samples_per_s <= high
        assert low <= measured(point.source, nodes, limit).samples_per_s <= high


def test_starved_points_that_still_grow_are_not_extended_past_the_baseline():
    points = [measured("store", nodes, limit) for nodes, limit in ((1, 250), (2, 150), (4, 220))]
    free, held = (prediction.predict(points, [16], tier)[0] for tier in (Baseline(), baseline(250)))
    assert free.samples_per_s > 300
    assert held.samples_per_s == pytest.approx(250)


def test_the_range_allows_for_a_tier_that_gives_a_crowd_less_than_the_baseline():
    shared, _ = prediction.predict(sweep(10**6), [16], baseline(900))
    assert shared.predicted_range[0] <= measured("shared", 4, 10**6).samples_per_s


@pytest.mark.parametrize(("on_two", "on_four", "limit"), [(900, 900, 900), (450, 900, 10**6)])
def test_the_workload_s_own_rates_count_before_those_of_test_files(on_two, on_four, limit):
    own = pd.DataFrame({"nodes": [2, 4], "files_per_s": [on_two, on_four]})
    shared, _ = prediction.predict(sweep(limit), [16], replace(baseline(1200), own=own))
    assert shared.samples_per_s == pytest.approx(measured("shared", 16, limit).samples_per_s)


def test_predictions_reach_the_report_as_dashed_lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / f"{number}.json" for number in range(6)]
    for path, record in zip(paths, sweep(100), strict=True):
        path.write_text(record.model_dump_json())
    Tabulation(study="scaling", records=paths, predict=[32], tiers={"w": None}).write()
    (said,) = scaling.sections(tmp_path / "results")
    assert said.answers[2].startswith("This is predicted for 32 nodes, from single runs.")
    assert "From the store, storage holds the first epoch to 100 samples/s" in said.answers[2]
    costs = said.blocks[1].rows.query("kind == 'predicted'")
    assert [*costs["gpu_hours"]] == pytest.approx([*costs["job_s"] * 4 * 32 / 3600], rel=1e-4)
    lines = said.blocks[0].figure.axes[0].lines
    assert [line.get_label() for line in lines if line.get_linestyle() == "--"] == [
        "shared, predicted",
        "store, predicted",
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"timed_s": 0.4}, "timed for only 0.4 s"), ({"samples_per_s": 150}, "differ by 50%")],
)
def test_no_prediction_rests_on_short_or_noisy_points(change, cause):
    repeat = measured("shared", 4, 100).model_copy(update={"repeat": 2} | change)
    shared, store = prediction.predict([*sweep(100), repeat], [16], Baseline())
    assert shared.samples_per_s is None and cause in shared.status
    assert store.samples_per_s == pytest.approx(measured("store", 16, 100).samples_per_s)
