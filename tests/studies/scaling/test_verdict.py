"""What the report says of sweeps whose truth is known."""

import json
import random
import statistics
from pathlib import Path

import pytest
from sweeps import point, section

from stoker.studies.baseline.rows import WorkloadRate
from stoker.studies.engine import tables
from stoker.studies.engine.records import JobRecord
from stoker.studies.prediction import cure
from stoker.studies.scaling import table

# Whole jobs in seconds, from `make bench ONLY=verdicts` on two cores under a load of 10 to 30.
# Each list holds the repeats of one point.
NOISE = json.loads(Path(__file__).with_name("noise.json").read_text())
REPORTS = 300


def sweep(shared, store, other="store", **fields):
    """Each source's runs are pairs of the whole job and its waiting, in seconds."""
    return [
        point(source, repeat, *run, **fields)
        for repeat, pair in enumerate(zip(shared, store, strict=True), 1)
        for source, run in zip(("shared", other), pair, strict=True)
    ]


STARVED = [(30, 11), (31, 12), (29, 10)]
FED = [(20, 0.5), (20.5, 0.6), (19.5, 0.4)]
NOISY = [(30, 11), (19, 1), (41, 20)]


STORAGE, GAIN, OPEN = "Starved by storage", "1.50× as fast", "Cannot tell"  # noqa: RUF001


@pytest.mark.parametrize(
    ("shared", "other", "source", "headlines", "step"),
    [
        (STARVED, FED, "store", [STORAGE, GAIN], "Train w through the store"),
        (STARVED[:1], FED[:1], "store", [STORAGE, OPEN], "set scaling.repeats to 3"),
        (NOISY, FED, "store", [OPEN, OPEN], "set scaling.repeats to 6"),
        (
            STARVED,
            [(s, 11) for s, _ in FED],
            "store",
            ["Starved, cause unknown", OPEN],
            "other than",
        ),
        (STARVED, STARVED, "store", ["Starved, cause unknown", OPEN], "run `baseline`"),
        (STARVED, STARVED, "staged", ["Starved by its input pipeline", OPEN], "more readers"),
        (FED, FED, "store", ["Not starved", OPEN], None),
    ],
    ids=["starved", "single", "noisy", "unexplained", "no local run", "pipeline", "fed"],
)
def test_the_two_answers_and_the_next_step(shared, other, source, headlines, step, tmp_path):
    said = section(sweep(shared, other, source), tmp_path)
    assert [headline.value for headline in said.headlines[:2]] == headlines
    assert step in " ".join(said.next_steps) if step else not said.next_steps
    assert ("single run" in said.headlines[0].basis) == (len(shared) == 1)


def behind_a_link(source, nodes, limit=200):
    """Each node could take 100 samples a second."""
    rate = min(100 * nodes, limit)
    job_s, sizes = 1e4 / rate, {"nodes": nodes, "ranks": nodes, "samples_per_s": rate}
    return point(source, 1, job_s, job_s * (1 - rate / 100 / nodes), **sizes)


def write_baseline(results, **files_per_s):
    rows = [
        {"workload": "w", "nodes": int(key[-1]), "files_per_s": rate, "cache": "cold"}
        for key, rate in files_per_s.items()
    ]
    table = WorkloadRate.table([JobRecord(rows={WorkloadRate.part: rows})])
    tables.write(table, results / "baseline_workloads.csv")


def test_a_job_that_waits_at_the_baselines_rate_is_starved_even_if_nothing_cures_it(tmp_path):
    write_baseline(tmp_path, on_2=205, on_4=205)
    said = section([behind_a_link(s, n) for s in ("shared", "store") for n in (1, 2, 4)], tmp_path)
    assert [headline.value for headline in said.headlines[:2]] == [STORAGE, OPEN]
    assert "It could take 400 samples/s, and gets 200." in said.answers[0]
    assert "The tier `scratch` feeds about 2 nodes of this workload." in said.answers[0]


def test_a_tier_with_much_to_spare_is_not_blamed(tmp_path):
    write_baseline(tmp_path, on_2=2000, on_4=2000)
    said = section([behind_a_link("shared", nodes) for nodes in (1, 2, 4)], tmp_path)
    assert said.headlines[0].value == "Starved, cause unknown"


def test_the_baseline_says_how_far_a_fed_job_can_grow(tmp_path):
    write_baseline(tmp_path, on_2=1200, on_4=1200)
    said = section([behind_a_link("shared", nodes, 1200) for nodes in (1, 2, 4)], tmp_path)
    assert said.headlines[0].value == "Not starved"
    assert "feeds about 12 nodes of this workload. That is predicted" in said.answers[0]


def test_inferred_rates_are_in_files_unless_a_sample_is_defined(tmp_path):
    records = sweep(STARVED, FED, throughput="inferred")
    for counts_files, unit in (["w"], "files/s"), ([], "samples/s"):
        plot = section(records, tmp_path, counts_files=counts_files).blocks[-3]
        assert plot.figure.axes[1].get_ylabel() == unit


def test_staging_counts_against_a_faster_epoch(tmp_path):
    staged = [(job_s + 25, wait_s) for job_s, wait_s in FED]
    said = section(sweep(STARVED, staged, "staged"), tmp_path)
    assert "takes 45.0 s, against 30.0 s: 0.67 times as fast" in said.answers[1]
    assert said.next_steps[0].startswith("Leave w as it is")
    (plot,) = (block for block in said.blocks if hasattr(block, "figure"))
    drawn = {bars.get_label(): bars[0].get_ydata()[0] for bars in plot.figure.axes[0].containers}
    assert drawn == {"shared": 30, "staged": 45}


def test_sources_that_did_not_take_turns_are_not_compared(tmp_path):
    records = sorted(sweep(STARVED, FED), key=lambda record: record.source)
    late = [one.model_copy(update={"started_at": at}) for at, one in enumerate(records, 1)]
    said = section(late, tmp_path)
    assert said.headlines[1].value == OPEN
    assert "--forcerun measure_point" in said.next_steps[0]


def test_the_cache_is_offered_before_a_store_that_is_no_faster(tmp_path):
    cached = [point("cache", repeat, *run) for repeat, run in enumerate(FED, 1)]
    (step,) = section(sweep(STARVED, FED) + cached, tmp_path).next_steps
    assert "stoker run --cache" in step


def test_a_whole_training_costs_node_hours_and_gpu_hours_from_each_source(tmp_path):
    hours = [[(3600 * job_s, 3600 * wait_s) for job_s, wait_s in runs] for runs in (STARVED, FED)]
    said = section(sweep(*hours, nodes=2, ranks=8, gpus=8), tmp_path)
    assert said.headlines[2].value == "160 GPU-hours"
    plot, costs = said.blocks[:2]
    assert costs.rows[["node_hours", "gpu_hours"]].to_numpy().tolist() == [[60, 240], [40, 160]]
    assert plot.figure.axes[0].get_xlabel() == "GPUs"


def simulate(gain, repeats, loudness):
    """Yield the verdicts of seeded sweeps whose noise is drawn from NOISE, times `loudness`."""
    # Repeats lie closer to their own mean than to the true one, which the root undoes.
    factors = [
        (job_s / statistics.geometric_mean(runs)) ** (loudness * (1 - 1 / len(runs)) ** -0.5)
        for runs in NOISE
        for job_s in runs
    ]
    rng, rows = random.Random(0), table.build(sweep(FED[:1] * repeats, FED[:1] * repeats))
    wait_s = 2 + 20 * (gain - 1) * (rows["source"] == "shared")
    for _ in range(REPORTS):
        noise = rng.choices(factors, k=len(rows))
        times = {"job_s": (18 + wait_s) * noise, "wait_s": wait_s * noise}
        yield cure.judge("w", rows.assign(**times, utilization=18 / (18 + wait_s)))


@pytest.mark.parametrize(
    ("repeats", "loudness", "is_enough"), [(3, 0.25, True), (3, 1, False), (12, 1, True)]
)
def test_noise_passes_for_a_difference_rarely_and_enough_runs_find_a_gain(
    repeats, loudness, is_enough
):
    gains = (said.contenders[0].gain for said in simulate(1, repeats, loudness))
    invented = statistics.mean(gain.verdict() != "cannot tell" for gain in gains)
    states = [said.state for said in simulate(1.5, repeats, loudness)]
    found = states.count(cure.CURED) / REPORTS
    print(f"{repeats} repeats, {loudness:.0%} of the noise: {invented=:.1%}, {found=:.1%}")
    assert invented <= 0.05
    assert found >= 0.9 or not is_enough
    # A report that misses the gain must not deny it.
    assert found + states.count(cure.UNKNOWN) / REPORTS >= 0.95
