"""Warns the report's reader of synthetic data, caches that were not cold and tests too short."""

from collections.abc import Iterator

import pandas as pd

from stoker.report.blocks import Text
from stoker.studies.baseline.rows import LEAST_TRUSTED_S
from stoker.studies.comparing import runs_each


def of(rows: pd.DataFrame) -> Iterator[Text]:
    if "synthetic" in rows and rows["synthetic"].any():
        yield Text(
            "The data is synthetic: generated files with the sizes and formats of the paper's."
        )
    if "cache" in rows and len(doubtful := rows[rows["cache"] != "cold"]):
        place = f" on {', '.join(doubtful['tier'].unique())}" if "tier" in rows else ""
        yield Text(f"The cache was not verified as cold{place}, so those reads may be too fast.")


def of_length(rows: pd.DataFrame, tests: "pd.Series[str]", remedy: str) -> Iterator[Text]:
    """Name the baseline's tests that were too short. `tests` has each row's name."""
    is_short = rows["too_short"] == 1
    by_tier = tests[is_short].groupby(rows["tier"], sort=False)
    if named := "; ".join(f"on {tier}, {', '.join(own.unique())}" for tier, own in by_tier):
        yield Text(
            f"These tests ran for under {LEAST_TRUSTED_S:g} s, which is too short to trust: "
            f"{named}. Raise {remedy}."
        )


def basis(rows: pd.DataFrame, runs: float) -> str:
    """Say in a few words what a headline rests on."""
    words = [
        "Measured with emulated compute" if (rows["kind"] == "emulated").any() else "Measured",
        runs_each(int(runs)),
        *(["synthetic data"] if "synthetic" in rows and rows["synthetic"].any() else []),
        *(["cache not cold"] if (rows["cache"] != "cold").any() else []),
        *(["too short to trust"] if "too_short" in rows and rows["too_short"].any() else []),
        *(["extrapolated"] if "timed_share" in rows and (rows["timed_share"] < 1).any() else []),
    ]
    return ", ".join(words)
