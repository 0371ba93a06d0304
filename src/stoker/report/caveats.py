"""Warns the report's reader of synthetic data and of caches that were not cold."""

from collections.abc import Iterator

import pandas as pd

from stoker.report.blocks import Text
from stoker.studies.comparing import runs_each


def of(rows: pd.DataFrame) -> Iterator[Text]:
    if "synthetic" in rows and rows["synthetic"].any():
        yield Text(
            "The data is synthetic: generated files with the sizes and formats of the paper's."
        )
    if "cache" in rows and len(doubtful := rows[rows["cache"] != "cold"]):
        place = f" on {', '.join(doubtful['tier'].unique())}" if "tier" in rows else ""
        yield Text(f"The cache was not verified as cold{place}, so those reads may be too fast.")


def basis(rows: pd.DataFrame, runs: float) -> str:
    """Say in a few words what a headline rests on."""
    words = [
        "Measured with emulated compute" if (rows["kind"] == "emulated").any() else "Measured",
        runs_each(int(runs)),
        *(["synthetic data"] if "synthetic" in rows and rows["synthetic"].any() else []),
        *(["cache not cold"] if (rows["cache"] != "cold").any() else []),
        *(["extrapolated"] if "timed_share" in rows and (rows["timed_share"] < 1).any() else []),
    ]
    return ", ".join(words)
