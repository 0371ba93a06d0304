"""What one workload's sweep supports: whether it is starved, by what, and what a source gains."""

from __future__ import annotations

from dataclasses import dataclass, field

import pandas as pd

from stoker.quantities import counted, format_time
from stoker.studies import comparing
from stoker.studies.comparing import Ratio
from stoker.studies.prediction.prediction import FED_SHARE

# From the least preparation to the most, which is the order in which they are offered.
NAMES = {
    "shared": "the shared files",
    "cache": "the cache",
    "store": "the store",
    "copy": "a local copy",
}
_ADVICE = {
    "cache": "Train {} through the cache, with `stoker run --cache DATASET -- COMMAND`.",
    "store": "Train {} through the store, with `stoker run --mount PACK --local auto -- COMMAND`.",
    "copy": "Copy the data of {} to each node before it trains.",
}
STARVED, FED, PIPELINE = "starved by storage", "not starved", "starved by its input pipeline"
FASTER, SLOWER, UNKNOWN = "faster, cause unknown", "slower", "cannot tell"
_SINGLE, _OUT_OF_TURN = "a single run", "runs that did not take turns"


@dataclass(frozen=True)
class Contender:
    """One source's runs, against the plain source's at the same size."""

    source: str
    runs: pd.DataFrame
    gain: Ratio
    """For the whole job."""
    is_explained: bool | None
    """Whether less waiting explains the gain. None if the training does not report its waits."""
    flaw: str | None = None
    """Why the gain has no interval."""


@dataclass(frozen=True)
class Verdict:
    state: str
    answer: str
    next_step: str | None = None
    plain: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The runs that the others are compared with."""
    contenders: list[Contender] = field(default_factory=list)
    claimed: Contender | None = None
    """The one whose difference the answer states."""


def judge(name: str, runs: pd.DataFrame, workloads: int = 1) -> Verdict:
    """Judge the measured runs of one of a sweep's workloads, at the largest size that compares."""
    plain, others = _largest_comparison(runs)
    contenders = [_contend(plain, rows, workloads * len(others)) for rows in others]
    state, finding, step, claimed = _diagnose(name, plain, contenders)
    label = f"{name} ({basis})" if (basis := _basis(pd.concat([plain, *others]))) else name
    where = f"on {size_of(plain.iloc[0])}, from {NAMES[plain['source'].iloc[0]]}"
    sentences = [f"{label}, {where}: {finding}", *(_gain(plain, one) for one in contenders)]
    return Verdict(state, " ".join(sentences), step, plain, contenders, claimed)


def size_of(run: pd.Series) -> str:
    if run["launcher"] == "local":
        return counted(int(run["ranks"]), "rank")
    return counted(int(run["nodes"]), "node")


def _largest_comparison(runs: pd.DataFrame) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    base = next(s for s in ("shared", "copy", "cache", "store") if s in set(runs["source"]))
    is_base, is_timed = runs["source"] == base, runs["job_s"].notna()
    sizes = set(runs["ranks"][is_base])
    here = runs["ranks"] == max(sizes & set(runs["ranks"][~is_base]) or sizes)
    plain = runs[here & is_base]
    others = [runs[here & is_timed & (runs["source"] == s)] for s in NAMES if s != base]
    return plain, [rows for rows in others if len(rows) and plain["job_s"].notna().all()]


def _contend(plain: pd.DataFrame, runs: pd.DataFrame, among: int) -> Contender:
    times_s = [list(rows["job_s"]) for rows in (plain, runs)]
    waits_s = [list(rows["wait_s"].dropna()) for rows in (plain, runs)]
    is_explained = comparing.waiting_explains(*times_s, *waits_s) if all(waits_s) else None
    gain = comparing.ratio(times_s[0], times_s[1], among)
    flaw = _SINGLE if gain.low is None else None
    if not (flaw or comparing.took_turns(*([*rows["turn"].dropna()] for rows in (plain, runs)))):
        gain, flaw = Ratio(gain.likely), _OUT_OF_TURN
    return Contender(runs["source"].iloc[0], runs, gain, is_explained, flaw)


def _diagnose(
    name: str, plain: pd.DataFrame, contenders: list[Contender]
) -> tuple[str, str, str | None, Contender | None]:
    """Return the state, the finding in words, the next step, and the contender that they rest on."""
    count = min(map(len, [plain, *(one.runs for one in contenders)]))
    again = (
        f"To tell whether storage starves {name}, {comparing.more_runs(count, 'scaling.repeats')}."
    )
    fed = plain["utilization"].dropna()
    waits = f"It waits for input {1 - fed.mean():.0%} of its first epoch." if len(fed) else ""
    mark = plain["passing_utilization"].fillna(FED_SHARE).iloc[0]
    if count == 1:
        found = f"a single run cannot tell whether storage starves it. {waits}"
        return UNKNOWN, found.replace("It waits", "In that run it waits").strip(), again, None
    if best := _first_that_is_enough([one for one in contenders if one.gain.is_worthwhile]):
        advice = _ADVICE[best.source].format(name)
        if best.is_explained:
            return STARVED, f"it is starved by storage. {waits}", advice, best
        if best.is_explained is None:
            found = (
                "another source is faster. It reports no `stoker.steps`, so the cause is unknown."
            )
            return FASTER, found, advice, best
        found = "another source is faster, but less waiting does not explain that."
        step = (
            f"Sweep {name} again on quiet nodes, as something other than storage changed its speed."
        )
        return UNKNOWN, f"{found} So the sweep cannot tell whether storage starves it.", step, best
    loser = next((one for one in contenders if one.gain.is_below_one), None)
    if len(fed) and fed.min() >= mark:
        return FED, f"it is not starved by storage. {waits}", _efficiency_step(name, plain), loser
    if any(one.flaw for one in contenders):
        found = f"{_OUT_OF_TURN} cannot tell whether storage starves it. {waits}".strip()
        step = f"To tell whether storage starves {name}, sweep with `--forcerun measure_point`."
        return UNKNOWN, found, step, loser
    if not contenders:
        step = (
            f"To tell whether storage starves {name}, put `shared` and `cache` in scaling.sources, "
            "and sweep with `--forcerun measure_point`."
        )
        return UNKNOWN, f"one source cannot tell whether storage starves it. {waits}", step, None
    if len(fed) and fed.max() < mark and all(_is_no_cure(plain, one, mark) for one in contenders):
        found = f"it is starved by its input pipeline. {waits} Staging does not cure that."
        step = f"Give {name} more readers and cores, and set scaling.profile for advice."
        return PIPELINE, found, step, loser
    if all(one.gain.is_negligible for one in contenders):
        found = f"no other source makes the whole job faster. {waits}".strip()
        step = f"Leave {name} as it is, or sweep it with the `epochs` of a longer training."
        return SLOWER if loser else "no gain", found, step, loser
    return (
        UNKNOWN,
        f"the runs cannot tell whether storage starves it. {waits}".strip(),
        again,
        loser,
    )


def _first_that_is_enough(winners: list[Contender]) -> Contender | None:
    """Take the one with the least preparation, unless a later one is clearly faster than it."""
    winners = [one for one in winners if one.is_explained is not False] or winners
    best = next(iter(winners), None)
    for other in winners[1:]:
        if best and comparing.ratio([*best.runs["job_s"]], [*other.runs["job_s"]]).is_worthwhile:
            best = other
    return best


def _is_no_cure(plain: pd.DataFrame, contender: Contender, mark: float) -> bool:
    """Say whether it surely leaves most of the first epoch's waiting."""
    fed = contender.runs["utilization"]
    if not (fed < mark).all() or fed.max() >= 1:
        return False
    waiting = comparing.ratio([*(1 - fed)], [*(1 - plain["utilization"].dropna())])
    return (waiting.low or 0) > 0.5 and not contender.gain.is_above_one


def _efficiency_step(name: str, plain: pd.DataFrame) -> str | None:
    if plain["efficiency"].max() >= FED_SHARE or plain["launcher"].iloc[0] == "local":
        return None
    return (
        f"Check the collective and the network of {name}, or raise its batch. Its efficiency is "
        f"only {plain['efficiency'].mean():.0%}."
    )


def _basis(runs: pd.DataFrame) -> str:
    doubts = {
        "emulated compute": runs["kind"] == "emulated",
        "synthetic data": runs["synthetic"] == 1,
        "speed inferred from opened files": runs["throughput"] == "inferred",
        "one machine": runs["launcher"] == "local",
        "cache not cold": runs["cache"] != "cold",
    }
    return ", ".join(doubt for doubt, rows in doubts.items() if rows.any())


def _gain(plain: pd.DataFrame, contender: Contender) -> str:
    ours, theirs = (format_time(rows["job_s"].mean()) for rows in (contender.runs, plain))
    both, gain = pd.concat([plain, contender.runs]), contender.gain
    takes = "takes" if (both["timed_share"] == 1).all() else "is extrapolated to take"
    text = f"From {NAMES[contender.source]} the whole job {takes} {ours}, against {theirs}"
    if contender.flaw:
        return f"{text}, in {contender.flaw}."
    if not (gain.is_above_one or gain.is_below_one):
        return f"{text}. That cannot be told from noise (a ratio of {gain.interval})."
    is_untimed = (both["timed_share"] < 1) & (both["epochs"] > 1)
    is_untimed &= both["later_samples_per_s"].isna()
    caveat = ", if the page cache does not speed up later epochs" * bool(is_untimed.any())
    return f"{text}: {gain}{caveat}."
