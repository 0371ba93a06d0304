"""Ranks get what a plain srun would give them, on a cluster with a production site's settings."""

import json
import os
import sys

import pytest
from running import MOUNT, ROOT, on_cluster, quoted, require

# `finish` waits for the cluster's jobs. `sbatch --wait` would look only every few seconds.
PRELUDE = """set -eu
finish() { while [[ $(squeue --noheader) ]]; do sleep 0.2; done; }
await() { for _ in {1..600}; do [[ -s $1 ]] && return; sleep 0.1; done; false; }
"""
SAY = """#!/bin/bash
cpus=$(nproc) gpus=${CUDA_VISIBLE_DEVICES:-none}
echo "$SLURM_PROCID $SLURM_NODEID $cpus $gpus|${RANK-} ${NODE_RANK-} ${NNODES-}|${WORLD_SIZE-}|${LOCAL_WORLD_SIZE-}"
"""
# What is asked for, and the ranks that each node then has.
REQUESTS = {
    "-N2 --exclusive": [1, 1],
    "-N2 -n3": [2, 1],
    "-N2 --ntasks-per-node=1 --cpus-per-task=2": [1, 1],
    "-N1 --gpus=2 --ntasks-per-gpu=1": [2],
    "-N2 -n3 --gpus-per-task=1": [2, 1],
    "-N2 --ntasks-per-node=2 --cpus-per-task=1 --gpus-per-task=1": [2, 2],
    "-N1 --gres=gpu:1 --cpus-per-gpu=2 --mem-per-gpu=900": [1],
}
LAST_WORDS = """
import pathlib, signal, sys, time
out = pathlib.Path(sys.argv[1])
def stop(*_):
    time.sleep(1)
    (out / "last").write_text(pathlib.Path("/tmp/private").read_text())
    sys.exit(0)
signal.signal(signal.SIGTERM, stop)
pathlib.Path("/tmp/private").write_text("kept")
(out / "first").write_text("saved")
time.sleep(600)
"""


def write_job(folder, body):
    """Write a job script that has the shell helpers and the program `./say`."""
    (folder / "say").write_text(SAY)
    (folder / "say").chmod(0o755)
    path = quoted(f"{sys.prefix}/bin")
    (folder / "job").write_text(
        f'#!/bin/bash\nexport PATH={path}:$PATH\nsource "$(stoker shell-lib)"\n{body}\n'
    )


def on_head(nodes, script, folder):
    return on_cluster(nodes, "bash", "-c", PRELUDE + script, cwd=folder, timeout=400)


def rows(path):
    return sorted(line.split("|") for line in path.read_text().splitlines())


@pytest.mark.slow
def test_ranks_get_the_tasks_cpus_and_gpus_of_a_plain_srun(pack, tmp_path):
    write_job(
        tmp_path,
        f"""srun ./say >plain-$1
        stoker_stage --mount {quoted(pack)}:{MOUNT} -- ./say >staged-$1
        STOKER_LAUNCH=per-node stoker_launch ./say >per-node-$1""",
    )
    submit = [f"sbatch -Q -o log-{n} {request} job {n}" for n, request in enumerate(REQUESTS)]
    on_head(2, "\n".join([*submit, "finish"]), tmp_path)
    for n, (request, counts) in enumerate(REQUESTS.items()):
        plain, staged, per_node = (
            rows(tmp_path / f"{name}-{n}") for name in ("plain", "staged", "per-node")
        )
        context = f"{request}: {(tmp_path / f'log-{n}').read_text()}"
        given = [row[0].split() for row in plain]
        assert len(given) == sum(counts), context
        assert staged == [
            [" ".join(task), f"{task[0]} {task[1]} {len(counts)}", str(len(given)), str(local)]
            for task in given
            for local in [counts[int(task[1])]]
        ], context
        assert len(per_node) == len(counts), context
        for node, (task, _, world, local) in enumerate(per_node):
            own = [rank for rank in given if rank[1] == str(node)]
            gpus = ",".join(sorted({gpu for rank in own for gpu in rank[3].split(",")}))
            assert task.split()[2:] == [str(sum(int(rank[2]) for rank in own)), gpus], context
            assert (int(world), int(local)) == (len(given), counts[node]), context


def test_the_store_and_the_recorder_reach_ranks_under_any_export(pack, tmp_path):
    read = f"""srun /bin/sh -c '/bin/cat {MOUNT}/hello.txt; echo "${{A-}} ${{B-}}"'"""
    write_job(
        tmp_path,
        f"""export A=a B=b
        stoker profile --out profile-$1 -- stoker run --mount {quoted(pack)}:{MOUNT} -- {read} >got-$1""",
    )
    exports = {"NONE": " ", "A,PATH": "a ", "ALL,C=1": "a b"}
    submit = [f"sbatch -Q -o log --export={name} job {n}" for n, name in enumerate(exports)]
    on_head(1, "\n".join([*submit, "finish"]), tmp_path)
    for n, passed_on in enumerate(exports.values()):
        assert (tmp_path / f"got-{n}").read_text() == f"hello\n{passed_on}\n"
        assert list(tmp_path.glob(f"profile-{n}/*cat*.darshan"))


def test_an_interactive_step_stages_launches_and_submits(pack, tmp_path):
    mount, read = f"--mount {quoted(pack)}:{MOUNT}", f"cat {MOUNT}/hello.txt"
    write_job(
        tmp_path,
        f"""((SLURM_PROCID == 0)) || exit 0  # Only the first task has the terminal.
        stoker run {mount} --local "$LOCAL_SCRATCH" -- {read} >alone-$1
        stoker_stage {mount} -- {read} >ranks-$1
        [[ $1 == typed ]] || exit 0
        srun --overlap stoker run {mount} --local "$LOCAL_SCRATCH" -- {read} 2>refused
        sbatch -Q -o log -N2 -n2 --mem=500 job submitted""",
    )
    terminal = quoted(sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])")
    shell = "srun -N2 -n4 --mem-per-cpu=900 --pty bash job typed"
    done = on_head(2, f"{terminal} {shell} < <(sleep 400); finish", tmp_path)
    read_by = {path.name: path.read_text().count("hello") for path in tmp_path.glob("*-*[de]d")}
    expected = {"alone-typed": 1, "ranks-typed": 4, "alone-submitted": 1, "ranks-submitted": 2}
    assert read_by == expected, done.stdout + (tmp_path / "log").read_text()
    assert (
        "each node of this step would read the data for itself"
        in (tmp_path / "refused").read_text()
    )


def test_the_jobs_memory_is_known_however_it_was_asked_for(tmp_path):
    code = "from stoker.cluster.slurm.allocation import memory_bytes; print(memory_bytes() >> 20)"
    write_job(tmp_path, f"stoker_each_node {quoted(sys.executable, '-c', code)}")
    requests = ["--gres=gpu:2 --mem-per-gpu=400", "-c2 --mem-per-cpu=400", "--mem=800"]
    submit = [f"sbatch -Q -o log-{n} {request} job" for n, request in enumerate(requests)]
    on_head(1, "\n".join([*submit, "finish"]), tmp_path)
    assert [path.read_text() for path in tmp_path.glob("log-*")] == ["800\n"] * 3


@pytest.mark.parametrize("template", ["profile", "checkpoint"])
def test_the_warning_signal_ends_only_stokers_ranks(template, tmp_path):
    """The job keeps its private /tmp, a step beside the ranks lives on, and squeue sees the job."""
    require(os.geteuid() == 0, "a private /tmp needs root")
    (tmp_path / "train.py").write_text(LAST_WORDS)
    (tmp_path / "run").mkdir()
    train = [sys.executable, "train.py"]
    argv = [*train, "run"] if template == "profile" else ["--drain", "run", *train, "{out}"]
    # The requeue that follows the last save rightly signals every step.
    beside = """trap '[ -e run/last ] || echo signalled' TERM
        echo started; until [ -e run/last ]; do sleep 0.1; done"""
    script = f"""
        export STOKER_LOCAL=/tmp SQUEUE_PARTITION=spare SCANCEL_PARTITION=spare
        job=$(sbatch --parsable -o log -N1 --time=10 {quoted(ROOT / f"slurm/templates/{template}.sbatch", *argv)})
        unset SQUEUE_PARTITION SCANCEL_PARTITION
        await run/first
        srun --jobid="$job" --overlap sh -c {quoted(beside)} >beside &
        await beside
        scancel --batch --signal=USR1 "$job"
        while [[ $(squeue --noheader --states=running,completing) ]]; do sleep 0.2; done
        squeue --noheader --states=all --format=%T
    """
    done = on_head(1, script, tmp_path)
    assert "no private /tmp" not in done.stderr
    log = (tmp_path / "log").read_text()
    assert (tmp_path / "run/last").read_text() == "kept", log
    assert (tmp_path / "beside").read_text() == "started\n"
    assert done.stdout.split() == ["COMPLETED" if template == "profile" else "PENDING"], log


def test_ranks_with_gpus_get_their_sites_network_unless_the_user_chose_one(tmp_path):
    write_job(
        tmp_path,
        """say() { stoker_launch sh -c 'echo "$NCCL_SOCKET_IFNAME"; ls -d "$MIOPEN_CUSTOM_CACHE_DIR"'; }
        export MIOPEN_USER_DB_PATH=cache STOKER_SETUP=true
        { STOKER_SITE=frontier say; STOKER_SITE=lumi say; STOKER_SITE=lumi NCCL_SOCKET_IFNAME=ib0 say; } >said""",
    )
    on_head(1, "sbatch -Q -o log -n1 --gpus-per-node=1 job; finish", tmp_path)
    assert (tmp_path / "said").read_text().split() == [
        "hsn0",
        "cache",
        "hsn",
        "cache",
        "ib0",
        "cache",
    ]


def test_a_sites_banner_does_not_hide_doctors_job(tmp_path):
    (tmp_path / "sbatch").write_text(
        '#!/bin/sh\necho " Welcome to cluster 6"; PATH=${PATH#*:} exec sbatch "$@"\n'
    )
    (tmp_path / "sbatch").chmod(0o755)
    (tmp_path / "site.yaml").write_text(f"{{local: $LOCAL_SCRATCH, python: {sys.executable}}}")
    done = on_head(2, "PATH=$PWD:$PATH stoker doctor --site site.yaml --launch --json", tmp_path)
    assert "submitted job 2, and" in done.stderr
    assert json.loads(done.stdout)["ok"]
