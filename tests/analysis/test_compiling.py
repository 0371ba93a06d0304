"""Compiling is start-up, and a compiler's files are neither checkpoints nor samples."""

import json
import sys

import pytest
from running import frameworks_python, stoker

from stoker.analysis.advice import ranking, startup

WITH_GCC = """
import subprocess, time
from stoker import steps
open("all.h", "w").write("#include <bits/stdc++.h>")
for step in steps.timed(range(20), samples=1):
    time.sleep(0.02)
    if step == 3:
        started = time.time()
        subprocess.run(["c++", "-xc++-header", "all.h", "-o", "precompiled"], check=True)
        print(time.time() - started)
"""
WITH_TORCH = """
import time, torch
model = torch.compile(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()))
seconds = []
for batch in torch.utils.data.DataLoader(torch.ones(80, 8), 4):
    started = time.time()
    model(batch).square().sum().backward()
    seconds.append(time.time() - started)
print(seconds[0])
"""


def check(folder, python, code, **environment):
    done = stoker("profile", "--out=out", "--", python, "-c", code, cwd=folder, env=environment)
    advice, true_s = ranking.advise([folder / "out"]), json.loads(done.stdout)
    print(advice, true_s)
    assert advice.time_details.compiling_s == pytest.approx(true_s, rel=0.25)
    assert advice.time.startup_s > advice.time_details.compiling_s
    assert advice.time.checkpoint_s == 0 and not advice.command and not advice.mapped_files
    (finding,) = advice.findings
    assert finding.rule == "slow-compile"
    return finding


def test_a_compiler_that_the_script_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(startup, "_LONG_COMPILE_S", 0.2)
    check(tmp_path, sys.executable, WITH_GCC)


@pytest.mark.long
def test_torch_compile(tmp_path):
    places = {"TMPDIR": tmp_path, "TORCHINDUCTOR_CACHE_DIR": tmp_path / "anywhere"}
    finding = check(tmp_path, frameworks_python(), WITH_TORCH, **places)
    assert "export TORCHINDUCTOR_CACHE_DIR=" in finding.fix
