"""Says what the logs could not show, so that a lack of findings is never taken for health."""

from collections.abc import Iterator

from stoker.analysis.advice.training import Training
from stoker.quantities import counted

_MANY_UNREAD = 20


def of_job(training: Training) -> list[str]:
    if not all(training.job.sidecars):
        return [
            (
                "A site's Darshan shows neither steps nor page faults, so the time that the job "
                "waited is unknown. Record it with `stoker profile`."
            )
        ]
    return [*_failure(training), *_steps(training), *_mappings(training), *_unread(training)]


def _failure(training: Training) -> Iterator[str]:
    commands = (process.invocation for process in training.sidecars() if process.invocation)
    if status := next((command.status for command in commands if command.status), None):
        yield f"The job ended with status {status}, so the profile may not show a whole training."


def _steps(training: Training) -> Iterator[str]:
    started, paces = training.invocation, training.paces
    if not started:
        yield (
            "These logs hold windows of a job, or come from Stoker 0.1, so the job's time cannot "
            "be broken down. Record the whole command with `stoker profile`."
        )
    if paces and not any(pace.knows_waits for pace in paces):
        yield "The steps were reported without their waits, so a slow loader would not show."
    elif not paces:
        cause = (
            "--no-timing was given"
            if started and not started.times_steps
            else "Stoker times PyTorch's DataLoader and Keras's fit on a script's main thread, "
            "unless Python runs with -E, -I or -S. Other loops can use `stoker.steps`"
        )
        yield f"No steps were seen, so a slow loader may not show. {cause}."


def _mappings(training: Training) -> Iterator[str]:
    posix, mapped = training.job.posix, training.mapped
    unsampled = set(mapped.path[mapped.faults.isna()])
    old = [process.writings is None for process in training.sidecars()]
    of_old = posix.file[(posix.maps > 0) & posix.log.map(old.__getitem__).astype(bool)]
    unsampled |= {path for file in of_old if training.is_input(path := training.job.paths[file])}
    if unsampled:
        yield (
            f"The page faults of {counted(len(unsampled), 'mapped file')}, such as "
            f"{min(unsampled)}, were not sampled, so the time spent reading them is unknown."
        )


def _unread(training: Training) -> Iterator[str]:
    records, job = training.records, training.job
    own = records[~records.is_code & ~records.is_system & job.where(job.covers)[records.file]]
    used = set(own.file[own.bytes_read + own.bytes_written > 0])
    used |= set(job.posix.file[job.posix.maps > 0])
    unread = set(own.file[own.opens > 0]) - used
    if len(unread) >= max(_MANY_UNREAD, len(used)):
        yield (
            f"{len(unread):,} files, such as {job.paths[min(unread)]}, were opened, but no read "
            "was seen. Reads through io_uring or GPUDirect pass the recorder by."
        )
