"""`stoker compare`."""

import pandas as pd
import pytest
import sweeps
from running import refusal, stoker_json

from stoker.studies.baseline.rows import Rate
from stoker.studies.engine import tables

TIER = {"tier": "scratch", "local": False, "nodes": 2, "tool": "ior", "unit": "MiB/s", "runs": 4}
TIER |= {"direct": True, "cache": "cold", "file_system": "lustre", "striping": ""}


def project(folder, shared_s, store_s, read, **fields):
    records = [
        sweeps.point(source, repeat, job_s, 1, **fields)
        for source, runs in (("shared", shared_s), ("store", store_s))
        for repeat, job_s in enumerate(runs, 1)
    ]
    figures = {"rate": read[1], "rate_min": read[0], "rate_max": read[2]}
    rows = [
        Rate(**TIER, **figures, test=test, rates=" ".join(map(str, read))).model_dump()
        for test in ("write", "read")
    ]
    rows += [
        rows[0] | {"test": test, "unit": "files/s", "rates": "99 100 101"}
        for test in ("create", "stat", "small-read", "remove")
    ]
    tables.write(
        pd.DataFrame(rows).astype(dict.fromkeys(("local", "direct", "shared_file"), int)),
        sweeps.write(records, folder / "results") / "baseline.csv",
    )
    return folder


def test_each_folder_is_compared_with_the_first_by_the_one_rule(tmp_path):
    folders = [
        project(tmp_path / "old", [60, 61, 59], [20, 22, 21], [99, 100, 101]),
        project(tmp_path / "<b>new", [30, 30.5, 29.5], [21, 19, 22], [49, 50, 51]) / "results",
        project(tmp_path / "longer", [30, 31, 32], [20, 21, 22], [90, 100, 110], epochs=2),
        project(tmp_path / "once", [10], [10], [100, 101, 102]),
    ]
    said = stoker_json("compare", *folders, "-o", tmp_path / "out/page.html")
    verdicts = {}
    for one in said["differences"]:
        if one["unit"] != "files/s":
            verdicts.setdefault(one["results"], []).append(one["verdict"])
    assert verdicts == {
        "<b>new": ["faster", "cannot tell", "slower", "slower"],
        "longer": ["not comparable"] * 2 + ["cannot tell"] * 2,
        "once": ["a single run"] * 2 + ["cannot tell"] * 2,
    }
    assert said["differences"][0]["speed"]["likely"] == pytest.approx(2)
    page = (tmp_path / "out/page.html").read_text()
    assert "Findings in &lt;b&gt;new" in page and "<b>" not in page
    assert len(list(tmp_path.glob("out/page-figures/*.pdf"))) == page.count("<img") == 3


def test_folders_that_cannot_be_compared_get_one_line(tmp_path):
    old = project(tmp_path / "old", [1], [1], [1, 2, 3])
    assert "is not a folder" in refusal("stoker", "compare", old, tmp_path / "absent")
    assert "given twice" in refusal("stoker", "compare", old, old / "results")
    assert "at least two" in refusal("stoker", "compare", old, status=2)
