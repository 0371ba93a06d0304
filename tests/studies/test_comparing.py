"""The rule for every comparison, and the studies' use of it."""

import math

import numpy as np
import pytest
from scipy import stats

from stoker.studies import comparing
from stoker.studies.profile.comparison import overhead_text

SLOW, FAST = [15.2, 14.1, 16.0, 15.5], [10.1, 9.7, 10.9]


@pytest.mark.parametrize("among", [1, 4])
def test_the_interval_is_welchs_on_logarithms(among):
    test = stats.ttest_ind(np.log(SLOW), np.log(FAST), equal_var=False)
    expected = np.exp(test.confidence_interval(1 - 0.05 / among))
    gain = comparing.ratio(SLOW, FAST, among)
    assert [gain.low, gain.high] == pytest.approx(expected)
    assert (gain.verdict(), comparing.ratio(FAST, SLOW, among).verdict()) == ("faster", "slower")


def test_a_single_run_shows_nothing_however_far_apart():
    gain = comparing.ratio([100], FAST)
    assert (gain.verdict(), gain.is_worthwhile, gain.is_negligible) == ("cannot tell", False, False)


def test_runs_that_agree_exactly_or_not_at_all_still_get_an_interval():
    assert comparing.ratio([1.001] * 2, [1] * 2).verdict() == "cannot tell"
    assert math.isfinite(comparing.ratio([1e-6, 1e6], [1, 1], among=10_000).high)


@pytest.mark.parametrize(("waits_after_s", "is_explained"), [([1], True), ([5], False)])
def test_waiting_explains_a_gain_only_if_it_fell_by_half_as_much(waits_after_s, is_explained):
    assert comparing.waiting_explains([15], [10], [6], waits_after_s) == is_explained


@pytest.mark.parametrize(
    ("recorded_s", "text"),
    [
        ([1.2, 1.21, 1.19], "+20.0% (+1"),
        ([0.2, 0.19, 0.195], "cannot tell, as something else slowed the plain runs"),
        ([0.9, 1.2, 1.0], "cannot tell it from none"),
        ([1.5], "cannot tell from a single run: set profile.runs to 3"),
    ],
)
def test_a_cost_of_recording_is_stated_only_if_it_is_one(recorded_s, text):
    slowdown = comparing.ratio(recorded_s, [1.0, 1.01, 0.99][: len(recorded_s)])
    assert overhead_text({**slowdown.cells("slowdown"), "runs": len(recorded_s)}).startswith(text)
