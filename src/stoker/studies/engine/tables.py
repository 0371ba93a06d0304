"""The CSV tables under results/, in which users' text stays text."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from stoker.errors import StokerError
from stoker.files import write_atomically
from stoker.studies.engine import upgrades

# A spreadsheet would run a cell that starts like this, unless a quote comes first.
_FORMULA = r"(?='*[=+\-@\t\r])"


def write(table: pd.DataFrame, path: Path) -> None:
    texts = table.select_dtypes(["object", "string", "category"])
    guarded = {
        str(name): cells.astype("string").str.replace(f"^{_FORMULA}", "'", regex=True)
        for name, cells in texts.items()
    }
    text = table.assign(**guarded).to_csv(index=False, float_format="%.6g")
    write_atomically(path, text.encode(errors="backslashreplace"))


def read(
    path: Path, columns: Sequence[str], texts: Collection[str], only_status: str | None = None
) -> pd.DataFrame:
    """Read some columns of a table. One that the file lacks is empty, or as upgrades.py fills it."""
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False)
        if columns[0] not in table:
            raise ValueError
        if only_status and "status" in table:
            table = table[table["status"] == only_status].reset_index(drop=True)
        stored = set(table.columns)
        table = table.reindex(columns=list(columns), fill_value="").astype(str)
        numbers = {name: pd.to_numeric(table[name]) for name in columns if name not in texts}
    except ValueError:
        raise StokerError(f"{path} is not as Stoker wrote it. Remove it and run again.") from None
    plain = {name: table[name].str.replace(f"^'{_FORMULA}", "", regex=True) for name in texts}
    return upgrades.table(path.stem, stored, table.assign(**numbers, **plain))
