"""The advised command holds for every later job, and not only for the one that was profiled."""

import shlex
import sys

import pytest
from running import on_cluster, run, stoker

from stoker.analysis.advice import ranking, text
from stoker.analysis.advice.findings import Remedy
from stoker.analysis.advice.later_jobs import JobValues, lasting
from stoker.analysis.advice.training import Training

READ = "import glob; [open(name, 'rb').read() for name in glob.glob('**/*.bin', recursive=True)]\n"


@pytest.fixture
def shared(monkeypatch):
    monkeypatch.setattr(Training, "mount_of", lambda *_: ("/", "lustre"))


def write(folder, names, content=b"x = 1"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def samples(folder):
    write(folder, (f"{number % 6}/{number}.bin" for number in range(600)))


def advised(folder, *words, **options):
    out = folder / "profile"
    stoker("profile", "--out", out, "--", *words, **{"cwd": folder} | options)
    return ranking.advise([out])


@pytest.mark.parametrize(
    ("old", "new", "deletes"),
    [
        ("run/checkpoint-1/optimizer.pt", "run/checkpoint-2/optimizer.pt", True),
        ("run/checkpoint-1/optimizer.pt", "", False),
        ("run/state_0009.pt", "run/state_0010.pt", False),
        ("run/handover/state.pt", "", True),
    ],
    ids=["deleted", "numbered", "kept this time", "consumed"],
)
def test_a_checkpoint_that_was_resumed_from_is_not_named(tmp_path, shared, old, new, deletes):
    write(tmp_path, [old], bytes(70 << 20))
    script = f"RANK=0 cat {old} | wc -c; RANK=1 cat {old} | wc -c"
    script += f"; mkdir -p $(dirname {new}); cp /etc/passwd {new}" * bool(new)
    script += f"; rm -r $(dirname {old})" * deletes
    (finding,) = advised(tmp_path, "sh", "-ec", script).findings
    assert finding.remedy.cache == (str(tmp_path / "run"),)
    assert f"--cache {tmp_path}/run -- " in finding.fix


@pytest.mark.parametrize("run_folder", ["2031-05-04/12-00-00", "version_3/checkpoints", "step_40"])
def test_the_buffer_covers_the_saves_of_later_runs(tmp_path, run_folder):
    code = """import os, sys, time
from stoker import steps
os.makedirs(sys.argv[1])
for step in steps.timed(range(10), samples=1):
    time.sleep(0.02)
    if step == 5:
        with open(sys.argv[1] + "/last.pt", "wb") as file:
            file.write(bytes(2 << 20)), time.sleep(0.4)"""
    advice = advised(tmp_path, sys.executable, "-c", code, f"outputs/{run_folder}")
    assert f"--buffer {tmp_path}/outputs -- " in advice.command


def test_arguments_that_cannot_be_repeated_are_pointed_out(tmp_path):
    samples(tmp_path / "data")
    write(tmp_path, ["run/old.pt"])
    code = READ + "import os; open('run/old.pt').read(); os.remove('run/old.pt')"
    secrets = ["--token", "swordfish-1", "--api-key=swordfish-2"]
    environment = {"HF_TOKEN": "swordfish-1"}
    advice = advised(
        tmp_path, sys.executable, "-c", code, "--resume=run/old.pt", *secrets, env=environment
    )
    assert advice.command.endswith(' --token "$HF_TOKEN" --api-key="${API_KEY:?}"')
    assert [caution.split(" ")[:2] for caution in advice.cautions] == [
        ["Set", "$API_KEY"],
        ["run/old.pt", "is"],
    ]
    assert text.render(advice).endswith(f"# {advice.cautions[-1]}\n{advice.command}")
    run(
        "bash",
        "-c",
        f"touch {tmp_path}/run/old.pt; {advice.command}",
        env=environment | {"API_KEY": "a"},
    )


def test_data_beside_the_script_is_not_packed(tmp_path):
    samples(tmp_path / "project")
    (tmp_path / "project/train.py").write_text(READ)
    advice = advised(tmp_path, sys.executable, "train.py", cwd=tmp_path / "project")
    finding = next(one for one in advice.findings if one.rule == "small-files")
    assert "--packs" in finding.fix and "stoker pack" not in repr(advice)


@pytest.mark.parametrize("packages", ["", "lib/python3.12/site-packages"], ids=["own", "installed"])
def test_imports_are_cached_by_the_environment_or_else_the_package(tmp_path, shared, packages):
    """The project's folder is the environment's too, as after `python -m venv .`."""
    project = tmp_path / "project"
    write(project / packages, (f"big/m{number}.py" for number in range(150)))
    (project / "train.py").write_text("".join(f"import big.m{n}\n" for n in range(150)))
    python = [sys.executable, "-B", "-S", "train.py"]
    advice = advised(tmp_path, *python, cwd=project, env={"PYTHONPATH": project / packages})
    remedy = next(one.remedy for one in advice.findings if one.rule == "python-imports")
    assert remedy.cache == remedy.packed == (str(project if packages else project / "big"),)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--rdzv-endpoint=n1:29500 -wn1 tcp://n1-ib n10", '--rdzv-endpoint="$H":29500 -w"$H" tcp://"$H"-ib n10'),
        ("--rdzv-id 7 --out runs/7 --name=run-7", '--rdzv-id "$SLURM_JOB_ID" --out runs/"$SLURM_JOB_ID" --name=run-"$SLURM_JOB_ID"'),
        ("-n1 --epochs 7 --lr 0.7 --save-every 7 --gpu-id 7 --data old/7 --in old/n1/a", ""),
        ("--accelerator gpu --master_addr gpu", '--accelerator gpu --master_addr "$G"'),
        ("job4812345.log 14812345", 'job"$SLURM_ARRAY_JOB_ID".log 14812345'),
        ("--work=/local/me.7/a /x/local/me.7x", '--work="$TMPDIR"/a /x/local/me.7x'),
    ],
)  # fmt: skip
def test_only_the_jobs_own_values_become_expressions(line, expected):
    known = {"n1": "$H", "gpu": "$G", "7": "$SLURM_JOB_ID", "4812345": "$SLURM_ARRAY_JOB_ID"}
    values = JobValues(known | {"/local/me.7": "$TMPDIR"}, lambda path: path.startswith("old/"))
    assert values.join(shlex.split(line)) == (expected or line)


@pytest.mark.slow
def test_the_command_gets_the_hosts_and_the_id_of_the_next_job(tmp_path):
    samples(tmp_path / "data")
    (tmp_path / "train.py").write_text(READ + "import sys; print(*sys.argv[1:])")
    words = '--master="$(hostname):29500" --rdzv-id "$SLURM_JOB_ID" --epochs 1'
    line = f"srun -n1 -N1 -w $(hostname) {sys.executable} train.py {words}"
    (tmp_path / "first").write_text(f"#!/bin/bash\nstoker profile --out profile -- {line}")
    script = """sbatch -Q -W -w n1 -o first.log first
        { echo '#!/bin/bash'; stoker advise profile | tail -n 1; } >second
        sbatch -Q -W -w n2 -o second.log second"""
    on_cluster(2, "bash", "-ec", script, cwd=tmp_path)
    assert "--master=n2:29500 --rdzv-id 2 --epochs 1\n" in (tmp_path / "second.log").read_text()


def test_a_numbered_folder_that_holds_both_data_and_output_is_not_taken_for_a_save():
    data, written = "/lustre/scratch/project_465/data", {"/lustre/scratch/project_465/out/log"}
    assert lasting(Remedy(cache=(data,)), "", JobValues(), written).cache == (data,)
