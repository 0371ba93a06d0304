"""Each job template, copied alone into an empty folder and submitted."""

import re
import shutil

import pytest
from running import ROOT, TRAIN_PYTHON, on_cluster, quoted, require, run, stoker

TEMPLATES = ROOT / "slurm/templates"
SAY_RANK = (
    'echo "$RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR $(hostname) $(cat "$0")" > "rank-$RANK"'
)


def submit(template, folder, *words, options=(), status=0, env=None):
    """Return the job's log."""
    folder.mkdir()
    shutil.copy(TEMPLATES / template, folder)
    job = ["sbatch", "--wait", "--output=log", *options, template, *words]
    done = on_cluster(2, *job, cwd=folder, status=None, env=env)
    assert done.returncode == status, done.stderr + (folder / "log").read_text()
    assert "left in local scratch" not in done.stderr
    return (folder / "log").read_text()


@pytest.fixture
def packed_file(pack, dataset):
    dataset.rename(dataset.with_name("away"))
    return dataset / "hello.txt"


@pytest.mark.slow
def test_pack_keeps_odd_paths_as_text(dataset, tmp_path):
    odd = dataset.rename(tmp_path / "a 'b' \"c\" $(touch ran)\nd")
    submit("pack.sbatch", tmp_path / "job", odd, "my $(pack)", "--codec=zstd")
    stoker("verify", tmp_path / "job/my $(pack)", "--source", odd)
    assert not (tmp_path / "job/ran").exists()


@pytest.mark.slow
def test_single_node_reads_the_pack(pack, packed_file, tmp_path):
    assert "hello\n" in submit("single-node.sbatch", tmp_path / "job", pack, "cat", packed_file)


@pytest.mark.parametrize("is_packed", [True, False], ids=["pack", "cache"])
@pytest.mark.slow
def test_train_gives_each_rank_its_variables(is_packed, pack, dataset, tmp_path):
    source = [pack] if is_packed else ["--cache", dataset, "--"]
    if is_packed:
        dataset.rename(dataset.with_name("away"))
    words = [*source, "sh", "-c", SAY_RANK, dataset / "hello.txt"]
    log = submit("train.sbatch", tmp_path / "job", *words, options=["--ntasks-per-node=2"])
    assert "4 reads" in log
    said = [path.read_text() for path in sorted(tmp_path.glob("job/rank-*"))]
    assert said == [f"{n} {n % 2} 4 n1 n{n // 2 + 1} hello\n" for n in range(4)]


@pytest.mark.long
def test_the_templates_pass_on_the_cache_option(dataset, tmp_path):
    reader = [TRAIN_PYTHON, "-c", "import sys; print(open(sys.argv[1]).read())"]
    jobs = {"single-node": [], "train": [], "horovod": [], "profile": [], "checkpoint": ["saves"]}
    script = "\n".join(
        quoted("sbatch", "--wait", f"--output={name}.log", TEMPLATES / f"{name}.sbatch", *first)
        + f" {quoted('--cache', dataset, '--', *reader, dataset / 'hello.txt')}"
        for name, first in jobs.items()
    )
    done = on_cluster(2, "bash", "-ec", script, cwd=tmp_path)
    assert "left in local scratch" not in done.stderr
    for name in jobs:
        log = (tmp_path / f"{name}.log").read_text()
        assert "hello\n" in log and re.search(r"^stoker: .*\d reads?", log, re.MULTILINE), log


@pytest.mark.slow
def test_horovod_joins_the_ranks(pack, packed_file, tmp_path):
    code = (
        "import sys; from mpi4py import MPI; print(MPI.COMM_WORLD.size, open(sys.argv[1]).read())"
    )
    log = submit("horovod.sbatch", tmp_path / "job", pack, TRAIN_PYTHON, "-c", code, packed_file)
    assert log.count("2 hello") == 2


@pytest.mark.long
def test_horovod_refuses_lone_ranks(pack, tmp_path):
    (tmp_path / "site.yaml").write_text("mpi: none")
    env = {"STOKER_SITE": tmp_path / "site.yaml"}
    job = ["sbatch", "--wait", "--output=log", TEMPLATES / "horovod.sbatch", pack, TRAIN_PYTHON]
    assert on_cluster(2, *job, "-V", cwd=tmp_path, env=env, status=None).returncode
    assert "MPI joined 1 of 2 ranks" in (tmp_path / "log").read_text()


@pytest.mark.long
def test_pytorch_trains_through_torchrun(tmp_path):
    torch = ROOT / ".envs/bench/bin"
    require(torch.exists(), "PyTorch is missing. Run `scripts/setup bench`.")
    draw = "import sys; from PIL import Image; [Image.new('RGB', (40, 40)).save(p) for p in sys.argv[1:]]"
    (tmp_path / "data/a").mkdir(parents=True)
    run(torch / "python", "-c", draw, *(tmp_path / f"data/a/{n}.png" for n in range(16)))
    stoker("pack", tmp_path / "data", "-o", tmp_path / "pack")
    script = [ROOT / "examples/torch_ddp.py", "--data=/m", "--out=out", "--epochs=1", "--small"]
    env = {"STOKER_SETUP": f"PATH={quoted(torch)}:$PATH"}
    submit("pytorch-ddp.sbatch", tmp_path / "job", f"{tmp_path}/pack:/m", *script, env=env)
    assert (tmp_path / "job/out/model.pt").exists()
