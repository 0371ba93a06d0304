"""Which of the files that a command names belong to its fingerprint."""

import shutil
from pathlib import Path

import pytest
from projects import Project

from stoker.studies.scaling.named_scripts import digests

FILES = {
    **dict.fromkeys(["train.py", "src/train.py", "my train.py", "pkg/train.py"], "pass"),
    **dict.fromkeys(["lib/tool/__main__.py", "jobs/step.py", "conf.yaml", "used.yaml"], "pass"),
    **dict.fromkeys(["last.ckpt", "train.log", "metrics.json", "ds.json", "env/bin/python"], "1"),
    "env/bin/torchrun": "#!/old/place/python",
    "run.sh": "# It's not pkg/train.py\nSCRIPT=train.py\npython $SCRIPT \\\n conf.yaml; ./run.sh",
    "jobs/go": '#!/bin/bash\ncd "$(dirname "$0")"\ncat <<E\ndon\'t\nE\npython step.py',
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("python train.py {data} --out {out}", ["train.py"]),
        ("python 'my train.py'", ["my train.py"]),
        ("python $PWD/train.py; python HERE/pkg/train.py", ["train.py", "pkg/train.py"]),
        ("env/bin/torchrun --nnodes={nodes} train.py", ["train.py"]),
        ("python -m pkg.train -m conf.yaml", ["pkg/train.py", "conf.yaml"]),
        ("PYTHONPATH=lib python -m tool", ["lib/tool/__main__.py"]),
        ("cd src&&python train.py --config=../conf.yaml", ["src/train.py", "conf.yaml"]),
        ("bash -lc 'cd src; python train.py'", ["src/train.py"]),
        ("./run.sh", ["run.sh", "train.py", "conf.yaml"]),
        ("jobs/go", ["jobs/go", "jobs/step.py"]),
        ("python train.py --deepspeed ds.json metrics.json", ["train.py", "ds.json"]),
        ("python train.py --resume last.ckpt --save-config used.yaml >train.log", ["train.py"]),
        ("python absent.py src " + "x" * 5000 + " > used.yaml", []),
    ],
    ids=lambda value: str(value)[:40],
)
def test_code_and_settings_count_and_outputs_do_not(command, named, folder):
    assert list(digests(command.replace("HERE", str(folder)))) == named


def test_setup_may_choose_the_folder(folder):
    assert list(digests("python train.py", ["./run.sh", "cd src"])) == ["src/train.py"]


@pytest.mark.slow
def test_an_edit_outdates_the_points_and_a_copy_or_a_new_log_does_not(tmp_path):
    project, table = Project.create(tmp_path / "project"), "results/scaling.csv"
    (project.folder / "train.py").write_text(
        "import pathlib, sys, time\nfrom stoker import steps\n"
        "for path in steps.timed(sorted(pathlib.Path(sys.argv[1]).glob('*/*')), samples=1):\n"
        "    path.read_bytes(), time.sleep(0.01)\n"
    )
    own = {"command": "python train.py {data} {out} >> train.log", "batch": 1, "epochs": 1}
    project.configure(
        datasets={"d": {"synthetic": "tokamak", "files": 20}},
        workloads={"w": own | {"dataset": "d"}},
        scaling={"workloads": "w", "nodes": 1, "sources": "shared"},
    )
    project.snakemake(table)
    copy = Project(Path(shutil.copytree(project.folder, tmp_path / "copy", symlinks=True)))
    (copy.folder / "train.py").touch()
    (copy.folder / "train.log").write_text("more")
    assert copy.planned(table) == set()
    with (copy.folder / "train.py").open("a") as script:
        script.write("print('done')\n")
    assert copy.planned(table) == {table, "results/scaling/local/w/shared/1-1.json"}
