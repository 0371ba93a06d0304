"""What the report says of sweeps whose truth is known."""

import json
import random
import statistics
from pathlib import Path

import pytest
from sweeps import point, section

from stoker.studies.prediction import verdict
from stoker.studies.scaling import table

# Whole jobs in seconds, from `make bench ONLY=verdicts` on two cores under a load of 10 to 30.
# Each list holds the repeats of one point.
NOISE = json.loads(Path(__file__).with_name("noise.json").read_text())
REPORTS = 300


def sweep(shared, store, **fields):
    """Each source's runs are pairs of the whole job and its waiting, in seconds."""
    return [
        point(source, repeat, *run, **fields)
        for repeat, pair in enumerate(zip(shared, store, strict=True), 1)
        for source, run in zip(("shared", "store"), pair, strict=True)
    ]


STARVED = [(30, 11), (31, 12), (29, 10)]
FED = [(20, 0.5), (20.5, 0.6), (19.5, 0.4)]
NOISY = [(30, 11), (19, 1), (41, 20)]


@pytest.mark.parametrize(
    ("shared", "store", "headline", "step"),
    [
        (STARVED, FED, "1.50× as fast", "Train w through the store"),  # noqa: RUF001
        (STARVED[:1], FED[:1], "Cannot tell", "set scaling.repeats to 3"),
        (NOISY, FED, "Cannot tell", "set scaling.repeats to 6"),
        (STARVED, [(job_s, 11) for job_s, _ in FED], "Cannot tell", "other than storage"),
        (STARVED, STARVED, "Starved by its input pipeline", "more readers"),
        (FED, FED, "Not starved", None),
    ],
    ids=["starved", "single", "noisy", "unexplained", "pipeline", "fed"],
)
def test_the_headline_and_the_next_step(shared, store, headline, step, tmp_path):
    said = section(sweep(shared, store), tmp_path)
    assert said.headlines[0].value == headline
    assert [step in text for text in said.next_steps] == [True] * bool(step)
    assert ("single run" in said.headlines[0].basis) == (len(shared) == 1)


def test_staging_counts_against_a_faster_epoch(tmp_path):
    staged = [(job_s + 25, wait_s) for job_s, wait_s in FED]
    said = section(sweep(STARVED, staged), tmp_path)
    assert "takes 45.0 s, against 30.0 s: 0.67 times as fast" in said.answers[0]
    assert said.next_steps[0].startswith("Leave w as it is")


def test_sources_that_did_not_take_turns_are_not_compared(tmp_path):
    records = sorted(sweep(STARVED, FED), key=lambda record: record.source)
    late = [one.model_copy(update={"started_at": at}) for at, one in enumerate(records, 1)]
    said = section(late, tmp_path)
    assert said.headlines[0].value == "Cannot tell"
    assert "--forcerun measure_point" in said.next_steps[0]


def test_the_cache_is_offered_before_a_store_that_is_no_faster(tmp_path):
    cached = [point("cache", repeat, *run) for repeat, run in enumerate(FED, 1)]
    (step,) = section(sweep(STARVED, FED) + cached, tmp_path).next_steps
    assert "stoker run --cache" in step


def test_a_whole_training_costs_node_hours_and_gpu_hours_from_each_source(tmp_path):
    hours = [[(3600 * job_s, 3600 * wait_s) for job_s, wait_s in runs] for runs in (STARVED, FED)]
    said = section(sweep(*hours, nodes=2, ranks=8, gpus=8), tmp_path)
    assert said.headlines[1].value == "160 GPU-hours"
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
        yield verdict.judge("w", rows.assign(**times, utilization=18 / (18 + wait_s)))


@pytest.mark.parametrize(
    ("repeats", "loudness", "is_enough"), [(3, 0.25, True), (3, 1, False), (12, 1, True)]
)
def test_noise_passes_for_a_difference_rarely_and_enough_runs_find_a_gain(
    repeats, loudness, is_enough
):
    gains = (said.contenders[0].gain for said in simulate(1, repeats, loudness))
    invented = statistics.mean(gain.verdict() != "cannot tell" for gain in gains)
    states = [said.state for said in simulate(1.5, repeats, loudness)]
    found = states.count(verdict.STARVED) / REPORTS
    print(f"{repeats} repeats, {loudness:.0%} of the noise: {invented=:.1%}, {found=:.1%}")
    assert invented <= 0.05
    assert found >= 0.9 or not is_enough
    # A report that misses the gain must not deny it.
    assert found + states.count(verdict.UNKNOWN) / REPORTS >= 0.95
