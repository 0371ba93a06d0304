"""tf-Darshan's experiments, each over one sample."""

from __future__ import annotations

import shutil
import statistics
from pathlib import Path
from typing import Any

from stoker.analysis import digest
from stoker.cluster import processes
from stoker.studies import comparing
from stoker.studies.engine.cache import coldest
from stoker.studies.engine.context import JobContext
from stoker.studies.engine.scratch import scratch
from stoker.studies.engine.spec import NamedTier
from stoker.studies.profile.rows import CaseRun, Overhead, Window, run_name
from stoker.studies.profile.runs import ColdRun, Runner, arrived_mb

# As in the paper.
_STREAM: dict[str, Any] = {"app": "stream", "threads": 16, "window_steps": 5}
_SHORT_STEPS = 10


def stream(job: JobContext, runner: Runner) -> None:
    """Figures 3 and 4: the recorder's bandwidth against the monitor's."""
    batch, name = runner.settings.stream_batch, run_name(runner.tier, runner.app, "stream")
    run = runner.cold(name, **_STREAM, batch=batch, max_steps=runner.settings.stream_steps)
    _keep_activity(job, run)
    # The last window is short, unless the sample has under five steps.
    windows = run.answer["windows"][:-1] or run.answer["windows"]
    totals = arrived_mb(run.activity, [w[key] for w in windows for key in ("start_s", "end_s")])
    for window, before, after in zip(windows, totals[::2], totals[1::2], strict=True):
        span_s = window["end_s"] - window["start_s"]
        job.add(
            Window(
                **runner.described(batch, 16, run.cache),
                case=runner.app,
                start_s=window["start_s"] - run.answer["started_at"],
                end_s=window["end_s"] - run.answer["started_at"],
                read_mb_per_s=window["bytes"] / 1e6 / span_s,
                monitor_mb_per_s=(after - before) / span_s,
            )
        )


def threads(job: JobContext, runner: Runner) -> None:
    """Figures 7, 9 and 11a: an epoch on one thread, and on many."""
    job.add(_profiled(job, runner, runner.app, "one-thread", 1))
    job.add(_profiled(job, runner, runner.app, "threads", runner.settings.threads))


def staged(job: JobContext, runner: Runner, fast: NamedTier, under_bytes: int) -> None:
    """Figure 11b: the small files move to the fast tier."""
    sample = runner.sample
    small = {path: size for path, size in sample.sizes.items() if size < under_bytes}
    with scratch(fast, sum(small.values()), len(small)) as folder:
        for path in small:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sample.folder / path, folder / path)
        row = _profiled(job, runner, runner.app, "staged", 1, staged=folder)
        is_in_place = folder.stat().st_dev == sample.folder.stat().st_dev
    shares = {
        "staged_in_place": is_in_place,
        "staged_file_share": len(small) / len(sample.sizes),
        "staged_byte_share": sum(small.values()) / max(sample.bytes, 1),
    }
    job.add(row.model_copy(update=shares))


def checkpoint(job: JobContext, runner: Runner) -> None:
    """Figure 6: a checkpoint after each of ten steps."""
    saves = runner.sample.folder.with_name("saves")
    request: dict[str, Any] = {"saves": str(saves), "max_steps": _SHORT_STEPS}
    job.add(_profiled(job, runner, "checkpoint", "saves", runner.settings.threads, **request))
    shutil.rmtree(saves)


def overhead(job: JobContext, runner: Runner, runs: int) -> None:
    """Figure 5. The recordings take turns, so that drift in the machine's speed hits all alike."""
    case = runner.settings
    training = {"app": runner.app, "threads": case.threads, "max_steps": _SHORT_STEPS}
    requests: dict[str, dict[str, Any]] = {
        runner.app: {**training, "batch": case.overhead_batch},
        f"stream-{runner.app}": {
            **_STREAM,
            "batch": case.stream_batch,
            "max_steps": case.stream_steps,
        },
    }
    for name, request in requests.items():
        order = ["off", "counters", "trace"]
        done: dict[str, list[ColdRun]] = {recording: [] for recording in order}
        for turn in range(runs):
            for recording in order[turn % 3 :] + order[: turn % 3]:
                done[recording].append(runner.cold(**request, recording=recording))
        plain = done.pop("off")
        for recording, recorded in done.items():
            # By the step, in case `duration` has cut the runs short.
            added = [_step_s(a) / _step_s(b) - 1 for a, b in zip(recorded, plain, strict=True)]
            top, bottom = (comparing.settled([*map(_step_s, side)]) for side in (recorded, plain))
            slowdown = comparing.ratio(top, bottom, among=len(done) * len(requests))
            cache = coldest(run.cache for run in plain + recorded)
            job.add(
                Overhead(
                    **runner.described(request["batch"], request["threads"], cache),
                    case=name,
                    recording=recording,
                    runs=runs,
                    plain_s=statistics.median(run.elapsed_s for run in plain),
                    recorded_s=statistics.median(run.elapsed_s for run in recorded),
                    overhead=statistics.median(added),
                    overhead_min=min(added),
                    overhead_max=max(added),
                    slowdown=slowdown.likely,
                    slowdown_low=slowdown.low,
                    slowdown_high=slowdown.high,
                )
            )


def _step_s(run: ColdRun) -> float:
    return run.elapsed_s / int(run.answer["steps"])


def _profiled(
    job: JobContext, runner: Runner, case: str, variant: str, readers: int, **request: Any
) -> CaseRun:
    name, batch = run_name(runner.tier, case, variant), runner.settings.batch
    out = job.record.with_suffix("") / f"{case}-{variant}"
    shutil.rmtree(out, ignore_errors=True)
    request |= {"app": runner.app, "batch": batch, "threads": readers, "recording": "trace"}
    run = runner.cold(name, **request, out=str(out))
    _keep_activity(job, run)
    processes.run(["stoker", "profile", "--convert", "--out", out])
    # Staged samples lie on two tiers, and the checkpoints beside the samples.
    under = None if "staged" in request else str(runner.sample.folder.parent)
    summary = digest.write(out, under, name, out / digest.NAME).summary
    posix, stdio = summary["posix"], summary["stdio"]
    alexnet = "alexnet-small" if runner.fixed["small"] else "alexnet"
    return CaseRun(
        **runner.described(batch, readers, run.cache),
        **{key: posix[key] for key in ("files", "opens", "reads", "zero_length_reads")},
        case=case,
        variant=variant,
        model="malware-cnn" if runner.app == "malware" else alexnet,
        steps=run.answer["steps"],
        elapsed_s=run.elapsed_s,
        wait_share=run.answer["wait_s"] / run.elapsed_s,
        read_mb_per_s=posix["bytes_read"] / 1e6 / run.elapsed_s,
        stdio_writes=stdio["writes"],
        stdio_bytes_written=stdio["bytes_written"],
        logs=str(Path(*out.parts[-4:])),
    )


def _keep_activity(job: JobContext, run: ColdRun) -> None:
    job.add_activity(run.activity, run.answer["started_at"], run.answer["ended_at"])
