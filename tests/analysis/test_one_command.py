"""The command that ends the advice repeats the user's own, and cures the job as it is printed."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from running import ROOT, on_cluster, quoted, run

from stoker.analysis.advice import launch
from stoker.analysis.advice.findings import Remedy
from stoker.analysis.recorder.invocation import Invocation

CURES = Path(__file__).parent / "clients/cures.py"


def repeated(argv, *remedies, **known):
    settings = {"folder": str(Path.cwd()), "run_options": [], "site": "", "nodes": 1} | known
    started = Invocation(argv, times_steps=True, start_s=0, **settings)
    return launch.of_invocation(started).with_remedy(launch.combine(remedies))


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.text("a '\"$(`)\\\n\t*;!=é\udcff", max_size=8), min_size=1, max_size=4))
def test_any_words_reach_the_program_from_one_line(words):
    line = repeated(["srun", *words], Remedy(cache=(f"/{words[0]}",)))
    assert "\n" not in line
    said = run("bash", "-c", f"stoker() {{ printf '%s\\0' \"$@\"; }}; {line}").stdout
    assert said.split("\0")[:-1] == ["run", "--cache", f"/{words[0]}", "--", "srun", *words]


@pytest.mark.parametrize(
    ("argv", "known", "expected"),
    [
        (
            "srun -n 8 python train.py",
            {"folder": "/my work"},
            "cd '/my work' && stoker run --cache /d --buffer /run -- srun -n 8 python train.py",
        ),
        (
            "stoker run --local /nvme --stage-first --mount=e.pack srun train",
            {},
            "stoker run --cache /d --buffer /run --local /nvme --stage-first --mount e.pack -- srun train",
        ),
        (
            "stoker internal launch -- train",
            {"run_options": ["--local=$TMPDIR"], "site": "lumi"},
            (
                'source "$(stoker shell-lib)" && STOKER_SITE=lumi stoker_launch --cache /d '
                "--buffer /run --local '$TMPDIR' -- train"
            ),
        ),
    ],
)
def test_the_users_launcher_and_options_are_kept(argv, known, expected):
    remedies = Remedy(cache=("/d/train",)), Remedy(cache=("/d",)), Remedy(buffer=("/run",))
    assert repeated(argv.split(), *remedies, **known) == expected


def test_a_pack_replaces_a_cache_and_is_never_written_in():
    cached = ["stoker", "run", "--cache", "/my/d", "--", "train"]
    assert repeated(cached, Remedy(mount=("/my/d",)), Remedy(cache=("/my/d/a",))) == (
        "{ test -e /my/d.pack/index || stoker pack /my/d -o /my/d.pack >&2; } && "
        "stoker run --mount /my/d.pack --local auto -- train"
    )
    saving = Remedy(mount=("/d",)), Remedy(buffer=("/d/run",))
    assert repeated(["train"], *saving) == "stoker run --cache /d --buffer /d/run -- train"


def test_a_dataset_in_a_read_only_folder_is_packed_where_the_job_ran():
    # Not even root may write there.
    line = repeated(["train"], Remedy(mount=("/proc/1/imagenet",)), folder="/work")
    assert "stoker pack /proc/1/imagenet -o /work/imagenet.pack" in line
    assert "--mount /work/imagenet.pack " in line


@pytest.mark.slow
def test_srun_is_kept_on_either_side_of_the_profile_and_under_the_template(tmp_path):
    for number in range(600):
        (tmp_path / f"data/{number % 6}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"data/{number % 6}/{number}").write_text("x")
    (tmp_path / "site.yaml").write_text("setup: [export MODULE=loaded]")
    job = ["sh", "-c", 'cat data/*/* >/dev/null; echo "on $(hostname) $RANK $MODULE"']
    script = f"""
        paste_advice() {{ stoker advise "$1" | tail -n 1 | tee "$1.line" | bash | sort >"$1.said"; }}
        stoker profile --out outer -- srun --ntasks=1 --nodes=1 {quoted(*job)}
        srun stoker profile --out inner -- {quoted(*job)}
        STOKER_SITE=site.yaml bash {quoted(ROOT / "slurm/templates/profile.sbatch", *job)}
        mv profiles/* template
        for name in outer inner template; do paste_advice $name; done"""
    on_cluster(2, "salloc", "-Q", "-N2", "bash", "-ec", script, cwd=tmp_path)
    said = {path.stem: path.read_text().split() for path in tmp_path.glob("*.said")}
    assert said == {
        "outer": ["on", "n1"],
        "inner": ["on", "n1", "on", "n2"],
        "template": ["on", "n1", "0", "loaded", "on", "n2", "1", "loaded"],
    }
    line = (tmp_path / "outer.line").read_text()
    assert line.endswith(f" -- srun --ntasks=1 --nodes=1 {quoted(*job)}\n")


@pytest.mark.long
@pytest.mark.parametrize(
    ("job", "rule"),
    [
        ("small-files", "small-files"),
        ("weights", "repeated-reads"),
        ("imports", "python-imports"),
        ("checkpoints", "checkpoint-stall"),
    ],
)
def test_a_starved_job_is_cured_by_the_printed_command(tmp_path, job, rule):
    words = ["salloc", "-Q", "-N4", sys.executable, CURES, job]
    done = on_cluster(4, *words, shared_fs=True, strict=False, cwd=tmp_path)
    found = json.loads(done.stdout.splitlines()[-1])
    print(found)
    assert rule in found["before"] and rule not in found["after"]
    assert found["cured_s"] < found["starved_s"]
