"""One point of a sweep: what its job needs before the training, and leaves after it."""

from __future__ import annotations

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from stoker import steps
from stoker.datasets.stamps import Packing
from stoker.errors import StokerError
from stoker.files import write_atomically
from stoker.scaling import throughput
from stoker.scaling.records import OK, PointRecord, failure_path
from stoker.slurm import allocation
from stoker.store import mounts, packs, stats

Launcher = Literal["slurm", "local"]
# How Stoker's lines start when they report no failure.
_NOTICES = ("warning: ", "serving ", "staging ", "staged ", "the cache ")


class Point(BaseModel, frozen=True):
    """A change to any of this makes the point run again."""

    launcher: Launcher
    workload: str
    source: str
    nodes: int
    repeat: int
    ranks_per_node: int
    cpus_per_rank: int
    dataset: Packing
    site: str
    local: str
    capacity: int | None
    setup: list[str]
    python: str
    driver_options: list[str]

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node


def work_folder(record: Path) -> Path:
    return record.with_suffix(".work").absolute()


def start(point: Point, record: Path) -> str:
    """Return shell code that sets the variables of scripts/measure-point."""
    dataset, work = point.dataset, work_folder(record)
    if point.source != "store" and not dataset.has_source():
        raise StokerError(f"{dataset.source} does not exist. Restore it, or sweep only `store`.")
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    data = dataset.source or packs.header(dataset.pack).source or Path("/stoker/data")
    exported = {
        "STOKER_SITE": point.site,
        "STOKER_LOCAL": point.local,
        "STOKER_SETUP": "\n".join(point.setup),
        "STOKER_RANKS_PER_NODE": point.ranks_per_node if point.launcher == "slurm" else point.ranks,
        "STOKER_CPUS_PER_RANK": point.cpus_per_rank,
        "OMP_NUM_THREADS": point.cpus_per_rank,
        "TF_CPP_MIN_LOG_LEVEL": 2,
        allocation.CHOSEN_NODES: ",".join(_choose_hosts(point)),
        steps.FOLDER_VARIABLE: work,
    }
    plain = {"source": point.source, "data": data, "pack": dataset.pack, "work": work}
    run_options = [f"--capacity={point.capacity}"] if point.capacity else []
    arrays = {
        "training": [point.python, "-m", "stoker.training", *point.driver_options, "--data"],
        "store": [f"--mount={mounts.spell(dataset.pack, data)}", *run_options],
    }
    lines = [f"export {name}={shlex.quote(str(value))}" for name, value in exported.items()]
    lines += [f"{name}={shlex.quote(str(value))}" for name, value in plain.items()]
    return "\n".join([*lines, *(f"{name}=({shlex.join(words)})" for name, words in arrays.items())])


def finish(point: Point, record: Path, status: int, log: Path) -> None:
    """Write the record. A failed point's goes beside it, where Snakemake will not delete it."""
    work = work_folder(record)
    known = {
        **point.model_dump(include={"launcher", "workload", "source", "repeat"}),
        "nodes": point.nodes if point.launcher == "slurm" else 1,
        "ranks": point.ranks,
        "job_id": os.environ.get("SLURM_JOB_ID"),
    }
    try:
        if status:
            raise StokerError(_cause(log, status))
        found = _storage_figures(point, work) | throughput.read(work, point.ranks)
        result = PointRecord(**known, **found, status=OK)
    except StokerError as error:
        result = PointRecord(**known, status=str(error))
    finally:
        shutil.rmtree(work, ignore_errors=True)
    content = result.model_dump_json(indent=2).encode()
    if result.status != OK:
        write_atomically(failure_path(record), content)
        name = f"{point.workload} from {point.source} on {point.ranks} rank(s)"
        raise StokerError(f"{name} failed: {result.status.rstrip('.')}. See {log}.")
    write_atomically(record, content)
    failure_path(record).unlink(missing_ok=True)


def _cause(log: Path, status: int) -> str:
    lines = log.read_text(errors="replace").splitlines()
    ours = [line.removeprefix("stoker: ") for line in lines if line.startswith("stoker: ")]
    errors = [line for line in ours if not line.startswith(_NOTICES)]
    return errors[-1] if errors else f"exited with status {status}"


def _choose_hosts(point: Point) -> list[str]:
    job = allocation.current()
    if point.launcher == "local" or not job or job.node_count == point.nodes:
        return []
    if job.node_count < point.nodes:
        raise StokerError(
            f"this point needs {point.nodes} nodes, but the allocation has {job.node_count}. "
            "Ask for more, or use `--profile slurm`."
        )
    return job.hosts()[: point.nodes]


def _storage_figures(point: Point, work: Path) -> dict[str, Any]:
    if point.source == "store":
        totals = json.loads((work / "stats.json").read_bytes())
        if not totals["reads"]:
            raise StokerError("the store served no read")
        return {"cache": totals["cache"], "stage_s": totals["stage_s"], "store": totals["nodes"]}
    nodes = point.nodes if point.launcher == "slurm" else 1
    states = [report["cache"] for report in _reports(work / "evictions.jsonl")]
    copies = [report["copy_s"] for report in _reports(work / "copies.jsonl")]
    cache = stats.coldest_claim([*states, *[None] * (nodes - len(states))])
    return {"cache": cache, "stage_s": max(copies, default=0.0)}


def _reports(path: Path) -> list[dict[str, Any]]:
    lines = path.read_bytes().splitlines() if path.exists() else []
    return [json.loads(line) for line in lines if line.startswith(b"{")]
