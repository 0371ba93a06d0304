"""The launch check: stages a tiny pack on two nodes, and starts the site's ranks there."""

import contextlib
import dataclasses
import json
import os
import re
import shlex
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from stoker.checks import Check
from stoker.cluster import processes
from stoker.cluster.slurm import allocation, client, options
from stoker.cluster.tiers import mounts
from stoker.config.site import Site
from stoker.errors import StokerError, notice
from stoker.project.doctor import probe, software
from stoker.project.doctor.programs import last_lines, output_of
from stoker.quantities import counted

_JOB_S, _POLL_FILES_S, _POLL_SLURM_S = 300, 0.25, 15
_MOUNT = "/stoker-doctor"


def shape_of(site: Site, node_count: int = 2) -> options.Shape:
    return dataclasses.replace(options.shape_of(site, node_count, uses_local=True), time_s=_JOB_S)


def check(
    site: Site, site_file: Path, python: str, local: str, request: Sequence[str], wait_s: int
) -> list[Check]:
    """Run the check on the first two nodes of this allocation, or else submit `request`."""
    job = allocation.current()
    hosts = job.hosts()[:2] if job else []
    shape = shape_of(site, len(hosts) or 2)
    environment = {
        "STOKER_SITE": str(site_file.absolute()),
        "STOKER_LOCAL": local,
        "STOKER_RANKS_PER_NODE": str(shape.ranks_per_node),
        "STOKER_CPUS_PER_RANK": str(shape.cpus_per_rank),
        "STOKER_GPUS_PER_NODE": str(shape.gpus_per_node),
        allocation.CHOSEN_NODES: ",".join(hosts),
    }
    with tempfile.TemporaryDirectory(prefix=".stoker-doctor-", dir=Path.cwd()) as folder:
        work = Path(folder)
        argv = ["env", *(f"{k}={v}" for k, v in environment.items()), *_prepare(work, python)]
        try:
            if job:
                done = processes.attempt(argv)
                output = done.stdout + done.stderr
            else:
                output = _in_a_job(argv, request, work, wait_s)
        except StokerError as error:
            remedy = "Check the account and the site's partition, or allow a longer --wait."
            return [Check("launch", "failed", str(error), remedy)]
        stats = work / "stats.json"
        nodes = json.loads(stats.read_bytes())["nodes"] if stats.exists() else []
    staged = sum(node["staged_bytes"] > 0 for node in nodes)
    return judge(software.answers(output), shape, staged, output)


def _prepare(work: Path, python: str) -> list[str]:
    (work / "data").mkdir()
    (work / "data/sample").write_text(probe.MARK)
    output_of("stoker", "pack", str(work / "data"), "-o", str(work / "pack"), timeout_s=120)
    run = [f"--mount={work / 'pack'}:{_MOUNT}", f"--stats={work / 'stats.json'}", "--stage-first"]
    ranks = ["stoker", "internal", "launch", "--", *software.probe_argv(python)]
    return ["stoker", "internal", "stage", "--", *run, "--", *ranks, f"{_MOUNT}/sample"]


def _in_a_job(argv: Sequence[str], request: Sequence[str], work: Path, wait_s: int) -> str:
    log, ended = work / "log", work / "ended"
    script = f"{shlex.join(argv)} >{shlex.quote(str(log))} 2>&1; touch {shlex.quote(str(ended))}"
    quiet = ["--job-name=stoker-doctor", f"--output={os.devnull}"]
    job_id, poller = client.submit([*request, *quiet, f"--wrap={script}"]), client.Poller()
    notice(f"submitted job {job_id}, and waiting for it.")
    start = asked = time.monotonic()
    try:
        while not ended.exists():
            time.sleep(_POLL_FILES_S)
            if time.monotonic() - start > wait_s and not log.exists():
                raise StokerError(f"job {job_id} did not start in {wait_s} s, and was cancelled.")
            if time.monotonic() - asked > _POLL_SLURM_S:
                asked = time.monotonic()
                if _has_ended(job_id, poller):
                    break
    finally:
        if not ended.exists():
            with contextlib.suppress(client.SlurmError):
                client.cancel([job_id])
    if not log.exists():
        kind = mounts.file_system(work)
        return f"The job wrote nothing. Can the nodes see {work.parent}, which is on {kind}?"
    return log.read_text(errors="replace")


def _has_ended(job_id: str, poller: client.Poller) -> bool:
    if (entries := poller.query([job_id])) is None:
        return False
    return job_id not in entries or entries[job_id].state in client.ENDED_STATES


def judge(
    ranks: list[software.Facts], shape: options.Shape, staged: int, output: str
) -> list[Check]:
    hosts = sorted({rank["host"] for rank in ranks})
    if len(ranks) != shape.ranks or len(hosts) != shape.nodes:
        ours = [line for line in output.splitlines() if line.startswith("stoker: ")]
        causes = [line for line in ours if not line.startswith(("stoker: warning", "stoker: stag"))]
        cause = last_lines(
            "\n".join(causes)
            or "\n".join(
                line for line in output.splitlines() if line not in ours and probe.MARK not in line
            )
        )
        where = counted(len(hosts), "node")
        detail = f"{len(ranks)} of {shape.ranks} ranks answered, on {where}. {cause}"
        remedy = "Check the site's `local`, `setup`, `python`, `mpi` and `srun`."
        return [Check("launch", "failed", detail, remedy)]
    found = [Check("launch", "ok", f"{shape.ranks} ranks ran on {' and '.join(hosts)}.")]
    sizes = {rank.get("world_size") for rank in ranks}
    if sizes == {shape.ranks}:
        found.append(Check("allreduce", "ok", f"all {shape.ranks} ranks took part."))
    elif None in sizes:
        found.append(Check("allreduce", "warning", "not tried.", "Install mpi4py: `make setup`."))
    else:
        detail = f"MPI joined {min(filter(None, sizes))} of the {shape.ranks} ranks."
        remedy = "Set the site's `mpi` to a plugin from `srun --mpi=list`: pmi2 for MPICH."
        found.append(Check("allreduce", "failed", detail, remedy))
    found.append(_judge_store(ranks, shape.nodes - staged, output))
    if shape.gpus_per_node and not all(rank["gpus"] for rank in ranks):
        remedy = "Check the site's `gpu_gres`, `gpu_option` and `gpu_srun`."
        found.append(Check("rank gpus", "failed", "not every rank sees a GPU.", remedy))
    return found


def _judge_store(ranks: list[software.Facts], unstaged: int, output: str) -> Check:
    if not all(rank["sees_store"] for rank in ranks):
        remedy = "Check that the site's `setup` and launcher keep LD_PRELOAD."
        return Check("store", "failed", "not every rank could read a staged pack.", remedy)
    if unstaged:
        warnings = re.findall(r"^stoker: warning: (.*)", output, re.MULTILINE)
        detail = " ".join([f"{counted(unstaged, 'node')} staged nothing.", *warnings[:1]])
        return Check("store", "failed", detail, "Check the site's `local` and `agent_srun`.")
    return Check("store", "ok", "every node staged a pack, and every rank read it.")
