"""Starts a training's ranks, with the tasks, CPUs and GPUs that a plain srun would give them."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stoker.cluster.slurm import allocation, environment
from stoker.cluster.slurm.allocation import Allocation
from stoker.config.site import Site
from stoker.errors import StokerError

# Runs as each task. The user's command arrives as arguments, and is never parsed by a shell.
# $1 is the ranks on each node, as in `4(x2),3`, or empty for those of this step.
# $2 is the tasks on each node under a launcher that does not number nodes, or empty under srun.
# It notes what it sets as submission.py does.
_RANK_PROLOGUE = r"""set -e
stoker_note() {
    local name
    for name in RANK LOCAL_RANK NODE_RANK NNODES WORLD_SIZE LOCAL_WORLD_SIZE; do
        [[ ! -v $name ]] || export "STOKER_$1_${STOKER_LAYERS:-0}_$name=${!name}"
    done
}
stoker_note WAS
export RANK=${PMI_RANK:-${OMPI_COMM_WORLD_RANK:-${MV2_COMM_WORLD_RANK:-${SLURM_PROCID:-0}}}}
LOCAL_RANK=${MPI_LOCALRANKID:-${OMPI_COMM_WORLD_LOCAL_RANK:-${MV2_COMM_WORLD_LOCAL_RANK:-}}}
export LOCAL_RANK=${LOCAL_RANK:-${SLURM_LOCALID:-$RANK}} NODE_RANK=${SLURM_NODEID:-0}
[[ -z $2 ]] || NODE_RANK=$((RANK / $2))
export NNODES=0 WORLD_SIZE=0 LOCAL_WORLD_SIZE
IFS=, read -ra runs <<<"${1:-$SLURM_STEP_TASKS_PER_NODE}"
for run in "${runs[@]}"; do
    [[ $run =~ ([0-9]+)(\(x([0-9]+))? ]]
    ((NODE_RANK < NNODES)) || LOCAL_WORLD_SIZE=${BASH_REMATCH[1]}
    ((NNODES += ${BASH_REMATCH[3]:-1}, WORLD_SIZE += BASH_REMATCH[1] * ${BASH_REMATCH[3]:-1}))
done
stoker_note SET
export STOKER_LAYERS=$((${STOKER_LAYERS:-0} + 1))
shift 2
eval "${STOKER_SETUP:-}"
eval "${STOKER_GPU_SETUP:-}"
exec "$@"
"""
# Below the range from which Linux picks ports for outgoing connections.
_PORTS = range(20_000, 30_000)


@dataclass(frozen=True)
class RankRequest:
    """What the caller wants in place of what the job asked for. None leaves it to the job."""

    ranks_per_node: int | None = None
    cpus_per_rank: int | None = None
    gpus_per_node: int | None = None
    # Whether the command runs once on each node, and starts that node's ranks itself.
    per_node: bool = False


def ranks(
    argv: Sequence[str], site: Site, job: Allocation | None, request: RankRequest
) -> tuple[list[str], dict[str, str]]:
    """Return the command and the environment: the site's launcher in a job, and MPI's elsewhere."""
    env = environment.for_step(os.environ) if job else dict(os.environ)
    counts, is_jobs_own = _ranks_on_nodes(site, job, request, env)
    gpus = allocation.gpus_per_node(env) if request.gpus_per_node is None else request.gpus_per_node
    env.setdefault("STOKER_SETUP", "\n".join(site.setup))
    env["STOKER_GPU_SETUP"] = "\n".join(site.gpu_setup if job and gpus else [])
    tasks = [1] * len(counts) if request.per_node else counts
    layout, tasks_per_node = ",".join(map(str, counts)), str(max(tasks))
    if not job:
        launcher = [_find_mpiexec(argv[0], site), "-n", tasks_per_node] if tasks != [1] else []
    elif site.launcher == "ibrun":
        # It takes the allocation's first nodes, as a point does.
        env["IBRUN_TASKS_PER_NODE"] = tasks_per_node
        launcher = ["ibrun", "-n", str(sum(tasks)), "-o", "0", *site.srun]
    else:
        keeps_tasks = is_jobs_own and not request.per_node
        request = replace(request, gpus_per_node=gpus)
        launcher, env = _srun(site, job, request, counts, keeps_tasks, env)
        layout, tasks_per_node = layout if request.per_node else "", ""
    number = int(env["SLURM_JOB_ID"]) if job else os.getpid()
    env["MASTER_ADDR"] = job.hosts()[0] if job else "127.0.0.1"
    env["MASTER_PORT"] = str(_PORTS[number % len(_PORTS)])
    return [*launcher, "bash", "-c", _RANK_PROLOGUE, "rank", layout, tasks_per_node, *argv], env


def _ranks_on_nodes(
    site: Site, job: Allocation | None, request: RankRequest, env: Mapping[str, str]
) -> tuple[list[int], bool]:
    """Count the ranks on each node, and say whether a plain srun would start just those."""
    if not job or request.ranks_per_node:
        return [request.ranks_per_node or 1] * (job.node_count if job else 1), False
    has_all_nodes = not env.get(allocation.CHOSEN_NODES)
    if has_all_nodes and {"SLURM_NTASKS", "SLURM_NTASKS_PER_GPU"} & env.keys():
        return allocation.parse_counts(env.get("SLURM_TASKS_PER_NODE", "1")), True
    # The site's count serves a job that names none.
    per_node = allocation.count(env, "SLURM_NTASKS_PER_NODE") or site.ranks_per_node
    return [per_node] * job.node_count, has_all_nodes and per_node == 1


def _srun(
    site: Site,
    job: Allocation,
    request: RankRequest,
    counts: Sequence[int],
    keeps_tasks: bool,
    env: dict[str, str],
) -> tuple[list[str], dict[str, str]]:
    """Name only what differs from the job's request, and drop the variables that contradict it."""
    tasks_per_node, is_even = 1 if request.per_node else counts[0], len(set(counts)) == 1
    # Slurm 22.05 to 23.02 do not pass the job's --cpus-per-task on to its steps.
    cpus = (
        request.cpus_per_rank
        or allocation.count(env, "SRUN_CPUS_PER_TASK")
        or allocation.count(env, "SLURM_CPUS_PER_TASK")
    )
    options = []
    if request.per_node:
        cpus *= counts[0] * is_even
        options.append("--cpu-bind=none")
        if per_task := allocation.gpus_per_task(env):
            # Or the step inherits the GPUs of one task, and it may not ask for more for each task.
            total = f"--gpus={per_task * sum(counts)}"
            options.append(f"--gpus-per-node={per_task * counts[0]}" if is_even else total)
        env = environment.without(env, *environment.TASK_RESOURCES)
    if not keeps_tasks:
        options += [f"--nodes={len(counts)}", f"--ntasks={len(counts) * tasks_per_node}"]
        options += [f"--ntasks-per-node={tasks_per_node}", f"--nodelist={job.node_list}"]
        env = environment.without(env, *environment.TASK_COUNT)
    # Never a default of 1: the option implies --exact, which confines a rank to that many CPUs.
    if cpus:
        options.append(f"--cpus-per-task={cpus}")
        env = environment.without(env, "SLURM_CPUS_PER_GPU")
    options += ["--overlap"] * job.is_in_step + [f"--mpi={site.mpi}"] * bool(site.mpi)
    options += ["--export=ALL", "--kill-on-bad-exit=1", *site.srun]
    if is_even and request.gpus_per_node == tasks_per_node and "SLURM_NTASKS_PER_GPU" not in env:
        options += site.gpu_srun
    return ["srun", *options], env


def _find_mpiexec(program: str, site: Site) -> str:
    """Prefer the mpiexec beside the training's Python, which belongs to that Python's MPI."""
    python = os.environ.get("STOKER_PYTHON", site.interpreter)
    programs = (python if program == "bash" else program, python)
    beside = [str(Path(shutil.which(name) or name).parent) for name in programs]
    folders = os.pathsep.join([beside[0], os.environ["PATH"], beside[1]])
    if not (found := shutil.which("mpiexec", path=folders)):
        raise StokerError(f"there is no mpiexec beside {python} or on the PATH. Run `make setup`.")
    return found
