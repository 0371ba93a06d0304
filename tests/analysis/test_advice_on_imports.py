"""The advice for slow imports names the whole environment, and following it works."""

import json
import re
import sys

import pytest
from running import on_cluster

from stoker.analysis.advice.startup import folder_to_cache

PACKAGES = "lib/python3.12/site-packages"


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ([f"/e/torch/{PACKAGES}/a", "/e/torch/lib/python3.12/json"], "/e/torch"),
        ([f"/v/{PACKAGES}/a", f"/v/{PACKAGES}/b", "/conda/lib/python3.12", "/home/me"], "/v"),
        (["/my venv/lib64/python3.9/site-packages/a"], "/my venv"),
        ([f"/home/me/.local/{PACKAGES}/a"], f"/home/me/.local/{PACKAGES}"),
        (["/work/site-packages/a", "/work/site-packages/b"], "/work/site-packages"),
    ],
)
def test_the_folder_to_cache_is_the_environment_if_there_is_one(folders, expected):
    assert folder_to_cache([f"{folder}/module.py" for folder in folders]) == expected


@pytest.mark.long
def test_the_line_runs_the_job_from_the_cache(tmp_path):
    script = """
        venv=$SHARED_FS/venv; "$1" -m venv --without-pip "$venv"
        big=$(echo "$venv"/lib/python*/site-packages)/big; mkdir "$big"
        for n in $(seq 150); do
            echo "x = $n" > "$big/m$n.py"
            echo "import big.m$n"
        done > "$big/__init__.py"
        stoker profile --out imports -- "$venv/bin/python" -c 'import big; print(big.m150.x)'
        stoker advise imports --json > advice.json
        stoker advise imports | tail -n 1 > fix
        bash -e fix >&2; bash -e fix; echo "$venv"
    """
    words = ["srun", "bash", "-ec", script, "-", sys.executable]
    done = on_cluster(1, *words, shared_fs=True, strict=False, cwd=tmp_path)
    *printed, venv = done.stdout.splitlines()
    (finding,) = json.loads((tmp_path / "advice.json").read_text())["findings"]
    options = f"--cache {venv} --packs {venv.removesuffix('venv')}packs"
    assert printed == ["150", "150"]
    assert finding["fix"].splitlines()[-1].startswith(f"stoker run {options} -- {venv}/bin/python")
    assert re.search(r"the packs in \S+ gave 15\d files", done.stderr)
