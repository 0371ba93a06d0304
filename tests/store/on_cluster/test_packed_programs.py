"""srun starts packed programs, and whole environments train after their folders are deleted."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from running import ROOT, on_cluster, require, run, stoker, stoker_json

from stoker.store import native

CLIENTS = Path(__file__).parent / "clients"
ACTIVATE_CONDA = 'eval "$(micromamba shell hook --shell bash)"; micromamba activate "$ENVIRONMENT"'
ACTIVATE_VENV = 'source "$ENVIRONMENT/bin/activate"'
TORCH_JOB = """
srun --nodes=1 --ntasks=1 "$ENVIRONMENT/bin/python" "$CLIENTS/use_environment.py" "$ENVIRONMENT"
srun torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=n1 --no-python python -c '
import torch, torch.distributed as ranks
ranks.init_process_group("gloo")
ranks.all_reduce(total := torch.ones(1))
print(int(total))
ranks.destroy_process_group()'
"""
HOROVOD = """import horovod.tensorflow as hvd, tensorflow as tf
hvd.init()
print(int(hvd.allreduce(tf.ones(1), op=hvd.Sum)[0]))"""


def packed_job(environment, nodes, *words, options=()):
    """Pack the folder, delete it, and return what the command prints on the cluster."""
    pack = environment.with_suffix(".pack")
    # With `auto`, packing gigabytes of libraries would be most of these tests' time.
    stoker("pack", environment, "-o", pack, "--codec=lz4")
    shutil.rmtree(environment)
    served = ["stoker", "run", f"--mount={pack}", "--local=$LOCAL_SCRATCH", *options, "--"]
    env = {"ENVIRONMENT": environment, "CLIENTS": CLIENTS, "UCX_TLS": "tcp,self"}
    job = ["salloc", "--quiet", f"--nodes={nodes}", *served, *words]
    done = on_cluster(nodes, *job, cwd=environment.parent, env=env, strict=False)
    assert "left in local scratch" not in done.stderr
    assert "read-only" not in done.stderr
    return [line for line in done.stdout.splitlines() if not line.startswith("[Gloo]")]


def conda(prefix, *words):
    require(shutil.which("micromamba"), "micromamba is absent")
    channels = ["--override-channels", "--channel=conda-forge"]
    run("micromamba", "create", "--yes", "--quiet", f"--prefix={prefix}", *channels, *words)
    return prefix


def test_srun_starts_a_packed_program_which_crosses_the_shared_link_once(tmp_path):
    (folder := tmp_path / "software").mkdir()
    shell = shutil.copy(shutil.which("bash"), folder / "shell")
    (folder / "script").write_text(f'#!{shell}\necho "$0" "$@"')
    (folder / "script").chmod(0o755)
    script = f"""PATH={folder}:$PATH
        srun {shell} -c 'echo $0'
        srun -N 1 -n1 --job-name shell --cpu-bind none script -n 2"""
    lines = packed_job(folder, 3, "bash", "-ec", script, options=["--stats=stats.json"])
    assert lines == [str(shell)] * 3 + [f"{folder}/script -n 2"]
    nodes = json.loads((tmp_path / "stats.json").read_text())["nodes"]
    stored_bytes = stoker_json("info", tmp_path / "software.pack")["stored_bytes"]
    assert sum(node["shared_bytes"] for node in nodes if node["host"] != "head") == stored_bytes


def test_stoker_itself_may_be_installed_in_the_packed_folder(tmp_path):
    folder = shutil.copytree(native.FOLDER.parent, tmp_path / "software/stoker").parent
    shell = Path(shutil.copy(shutil.which("bash"), folder / "shell"))
    stoker("pack", folder, "-o", tmp_path / "software.pack")
    shell.unlink()
    served = [
        "stoker",
        "run",
        "--mount=software.pack",
        "--snapshot",
        "--local=$LOCAL_SCRATCH",
        "--",
    ]
    job = ["bash", "-ec", f"srun {shell} -c 'echo $LD_PRELOAD'"]
    words = ["salloc", "--quiet", "--nodes=2", "env", f"PYTHONPATH={folder}", *served, *job]
    done = on_cluster(2, *words, cwd=tmp_path, strict=False)
    assert done.stdout.split() == [f"{folder}/stoker/native/libstoker.so"] * 2


@pytest.mark.long
def test_a_conda_environment_with_pytorch(tmp_path):
    wanted = ["python=3.12", "pytorch-cpu", "h5py", "py-opencv=*=headless*", "pip"]
    environment = conda(tmp_path / "conda", *wanted)
    job = ["bash", "-ec", ACTIVATE_CONDA + TORCH_JOB]
    assert packed_job(environment, 2, *job) == ["passed", "2", "2"]


@pytest.mark.long
def test_a_venv_of_wheels(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    wanted = ["torch", "numpy", "h5py", "opencv-python-headless", "certifi"]
    run(tmp_path / "venv/bin/pip", "install", "--no-compile", *wanted)
    job = ["bash", "-ec", ACTIVATE_VENV + TORCH_JOB]
    assert packed_job(tmp_path / "venv", 2, *job) == ["passed", "2", "2"]


@pytest.mark.long
def test_a_venv_of_uv_whose_base_is_packed_too(tmp_path):
    base, venv = conda(tmp_path / "base", "python=3.12", "uv"), tmp_path / "venv"
    uv = [base / "bin/uv", f"--cache-dir={tmp_path / 'cache'}"]
    run(*uv, "venv", f"--python={base / 'bin/python'}", venv)
    run(sys.executable, "-m", "pip", "download", f"--dest={tmp_path / 'wheels'}", "numpy")
    wheels = ["--no-index", f"--find-links={tmp_path / 'wheels'}"]
    run(*uv, "pip", "install", f"--python={venv}", *wheels, "numpy")
    for folder in (venv, base):
        stoker("pack", folder, "-o", folder.with_suffix(".pack"))
    for folder in (venv, base):
        shutil.rmtree(folder)
    code = "import numpy, sqlite3, sys; print(sys.prefix, sys.base_prefix, numpy.ones(3).sum())"
    script = (
        f"source {venv}/bin/activate; srun python -c '{code}'; srun -n1 -N1 numpy-config --cflags"
    )
    served = ["stoker", "run", "--mount=venv.pack", "--mount=base.pack", "--local=$LOCAL_SCRATCH"]
    job = ["salloc", "--quiet", "--nodes=2", *served, "--", "bash", "-ec", script]
    *ranks, flags = on_cluster(2, *job, cwd=tmp_path, strict=False).stdout.splitlines()
    assert ranks == [f"{venv} {base} 3.0"] * 2
    assert flags.startswith(f"-I{venv}/lib/")


@pytest.mark.long
def test_the_environment_for_horovod(tmp_path):
    environment = conda(tmp_path / "train", f"--file={ROOT / 'envs/train.yaml'}")
    job = ["srun", "--mpi=pmi2", environment / "bin/python", "-c", HOROVOD]
    assert packed_job(environment, 2, *job) == ["2", "2"]
