"""A job that is submitted from inside a run starts as it would have without Stoker."""

import re
import shutil

import pytest
from running import MOUNT, ROOT, on_cluster, python, quoted, run, stoker

OWN = {"LD_PRELOAD": "libm.so.6 libdl.so.2", "PYTHONPATH": "/mine", "STOKER_LOCAL": "auto"}
OWN |= {"RANK": "mine", "APPTAINER_BIND": "/mine", "SLURM_EXPORT_ENV": "HOME"}
CHANGES = "export PYTHONPATH=/new:${PYTHONPATH-} LD_PRELOAD=${LD_PRELOAD-}:libc.so.6 STOKER_OUT=new"
WRAPPERS = {
    "nothing to serve": "stoker run --",
    "mount": f"stoker run --mount data.pack:{MOUNT} --",
    "extract": f"stoker run --mount data.pack:{MOUNT} --local local --extract --",
    "cache and buffer": "stoker run --cache data --buffer out --local local --",
    "profile": "stoker profile --out profile --",
    "nested": "stoker run --cache data -- stoker profile --out profile -- stoker run --buffer out --",
    "launch": "stoker_launch",
    "stage": "stoker_stage data.pack",
    "resumable": "stoker_resumable out --",
    "resumable with a buffer": "stoker_resumable --drain out --",
}
FINISH = "while [[ $(squeue --noheader) ]]; do sleep 0.2; done"


@pytest.fixture
def submitted(pack, tmp_path):
    """Runs a script with a copy of `env` as sbatch and salloc, and returns what they printed."""
    (tmp_path / "bin").mkdir()
    for name in ("sbatch", "salloc"):
        shutil.copy(shutil.which("env"), tmp_path / "bin" / name)

    def run_script(wrapper, script, variables=None):
        start = f'PATH={tmp_path}/bin:$PATH; source "$(stoker shell-lib)"; {wrapper} bash -ec "$1"'
        done = run("bash", "-c", start, "bash", script, cwd=tmp_path, env=variables)
        return sorted(
            it for it in done.stdout.splitlines() if not re.match("(_|SHLVL|LC_CTYPE)=", it)
        )

    return run_script


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    ("variables", "script"), [({}, "sbatch"), (OWN, f"salloc; {CHANGES}; sbatch")], ids=["", "own"]
)
def test_the_environment_is_the_one_without_stoker(submitted, wrapper, variables, script):
    def listed(lines):
        """Stoker writes LD_PRELOAD with colons, and the loader takes spaces too."""
        return sorted(it.replace(" ", ":") if "libm.so" in it else it for it in lines)

    expected = listed(submitted("", script, variables))
    assert listed(submitted(WRAPPERS[wrapper], script, variables)) == expected


@pytest.mark.parametrize("wrapper", ["mount", "profile"])
def test_every_way_to_start_sbatch_is_clean(submitted, tmp_path, wrapper):
    sbatch = str(tmp_path / "bin/sbatch")
    shutil.copy(sbatch, f"{sbatch}.real")
    (tmp_path / "site").write_text(f'#!/bin/sh\n{sbatch}.real "$@"')
    (tmp_path / "site").chmod(0o755)
    code = f"""import os, subprocess
os.system("sbatch")
subprocess.run(["sbatch"])
subprocess.run({sbatch!r}, shell=True)
subprocess.run([{sbatch!r}], env={{}})
subprocess.run(["sbatch"], env={{name: os.environ[name] for name in ("PATH", "PYTHONPATH", "PWD")}})
subprocess.run(["./site"])
os.waitpid(os.posix_spawnp("sbatch", ["sbatch"], os.environ), 0)"""
    script, variables = quoted(*python(code)), {"PYTHONPATH": "/mine"}
    assert submitted(WRAPPERS[wrapper], script, variables) == submitted("", script, variables)


def test_a_run_around_sbatch_says_where_it_belongs(submitted, pack, tmp_path):
    done = stoker("run", f"--mount={pack}", tmp_path / "bin/sbatch", "true")
    assert "Put `stoker run` inside it" in done.stderr


TRAIN = """cat {mount}/hello.txt >"read-$1"
(($1 == 1)) || exit 0
sbatch -Q -o 2.log -w n2 job 2
sbatch -Q -o 3.log --dependency="afterany:$SLURM_JOB_ID" --export=ALL,X=1 job 3
sbatch -Q -o plain.log -w n2 --wrap 'srun env; ls {mount}'
until [[ -s read-2 ]]; do sleep 0.1; done
"""


@pytest.mark.parametrize(
    "start",
    [
        "stoker run $OPTIONS --buffer out -- stoker profile --out profile-$1 -- srun",
        f"bash {ROOT}/slurm/templates/checkpoint.sbatch --drain out $OPTIONS --",
    ],
    ids=["run", "checkpoint.sbatch"],
)
def test_successors_run_beside_their_parent_and_after_it(pack, tmp_path, start):
    (tmp_path / "train").write_text(TRAIN.format(mount=MOUNT))
    (tmp_path / "job").write_text(f"#!/bin/bash\n{start} bash train $1\n")
    options = {"OPTIONS": f"--mount {pack}:{MOUNT} --local $LOCAL_SCRATCH"}
    script = f"sbatch -Q -o 1.log -w n1 job 1; {FINISH}"
    on_cluster(2, "bash", "-ec", script, cwd=tmp_path, env=options, timeout=200)
    assert [(tmp_path / f"read-{number}").read_text() for number in (1, 2, 3)] == ["hello\n"] * 3
    plain = (tmp_path / "plain.log").read_text()
    assert "SLURM_JOB_ID=" in plain
    assert f"{MOUNT}': No such file" in plain
    assert not re.search("^(STOKER_|LD_PRELOAD|PYTHONPATH|RANK|MASTER_)", plain, re.MULTILINE)


def test_a_job_from_a_mounted_folder_starts_in_a_real_one(dataset, tmp_path):
    (dataset / "train/job").write_text("#!/bin/sh\npwd -P\n")
    stoker("pack", dataset, "-o", tmp_path / "pack")
    submit = "cd $1/train; sbatch -Q -o $2.log job; salloc -Q srun pwd -P >~-/$2.out; cd -"
    inside = quoted("bash", "-ec", submit, "bash")
    script = f"""stoker run --mount pack -- {inside} {dataset} over
        stoker run --mount pack:{MOUNT} -- {inside} {MOUNT} elsewhere; {FINISH}"""
    done = on_cluster(1, "bash", "-ec", script, cwd=tmp_path, timeout=200)
    for log in (dataset / "train/over.log", tmp_path / "over.out"):
        assert log.read_text() == f"{dataset}/train\n"
    for log in (tmp_path / "elsewhere.log", tmp_path / "elsewhere.out"):
        assert log.read_text() == f"{tmp_path}\n"
    assert f"{MOUNT}/train exists only in this run" in done.stderr
