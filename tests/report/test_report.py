"""The target `all` with every study, and its report in a browser."""

import base64
import os
import re
import shutil

import pytest
from projects import Project
from running import run

NAMES = ["<script>", "=1+1"]
SECTIONS = [
    "Weak scaling",
    "Tuning",
    "Storage baselines",
    "Input pipeline",
    "AlexNet",
    "Checkpoints",
    "Codecs",
    "I/O profiles",
    "About",
]
RUNS = {"dataset": NAMES[0], "runs": 3, "batch": 8, "threads": [1, 4], "max_files": 64}
CASE = {"dataset": NAMES[0], "batch": 8, "threads": 4, "stream_batch": 8, "max_files": 96}
EVERYTHING = {
    "datasets": {
        NAMES[0]: {"synthetic": "caltech", "files": 400},
        NAMES[1]: {"synthetic": "lung", "files": 400, "scale": 0.02},
    },
    "workloads": {
        NAMES[1]: {"step_ms": 10, "dataset": NAMES[1], "batch": 16},
        "<b>typo": {"command": "pythn {out}", "dataset": NAMES[0], "batch": 1},
    },
    "scaling": {"workloads": [NAMES[1], "<b>typo"], "nodes": [1, 2]},
    "baseline": {"runs": 3, "size": "16M", "files": 50, "file_sizes": ["1K", "128K", "512K"]},
    "ingest": RUNS,
    "miniapp": RUNS | {"batches": 16, "tiers": "shared", "runs": 2},
    "checkpoint": {"steps": 4, "every": 2, "runs": 2, "max_files": 64},
    "compressors": {"codecs": ["lz4hc", "zstd:3", "xz:0"], "max_bytes": "500K"},
    "profile": {"cases": ["stream", "images"], "images": CASE, "malware": CASE},
    "tune": {"workload": NAMES[1], "check": "xz:0", "check_runs": 2, "runs": 2},
}


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_the_report_of_all_studies_opens_offline_without_an_error(tmp_path):
    project = Project.create(tmp_path / "project")
    project.configure(**EVERYTHING)
    project.snakemake("all", timeout=1800)
    page = project.folder / "reports/report.html"
    browser = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]
    browser += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    browser += [
        f"--user-data-dir={tmp_path / 'browser'}",
        *(["--no-sandbox"] * (os.geteuid() == 0)),
    ]
    # The page's own policy turns any request into a message on the console.
    shown = run(*browser, "--enable-logging=stderr", "--dump-dom", page.as_uri())
    assert "CONSOLE" not in shown.stderr
    assert "<script" not in shown.stdout
    assert "&lt;b&gt;typo" in shown.stdout
    titles = re.findall(r"<h2[^>]*>(.*?)</h2>", shown.stdout)
    order = [next(at for at, title in enumerate(titles) if title.startswith(s)) for s in SECTIONS]
    assert order == sorted(order)
    images = re.findall(r'<img[^>]*base64,([^"]+)', shown.stdout)
    assert len(images) == shown.stdout.count("<img")
    assert not any(b"mathdefault" in base64.b64decode(image) for image in images)
    figures = list(project.folder.glob("reports/figures/*"))
    assert len(figures) == 3 * len(images)
    for table in [
        *project.folder.glob("results/*.csv"),
        *(p for p in figures if p.suffix == ".csv"),
    ]:
        assert not re.search(r'(^|,)"?=1\+1', table.read_text(), re.MULTILINE), table
