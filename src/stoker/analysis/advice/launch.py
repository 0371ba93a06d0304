"""Repeats the command that started a job, with a remedy's options added."""

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from stoker.analysis.advice.findings import Remedy
from stoker.analysis.advice.later_jobs import JobValues
from stoker.analysis.darshan import discovery, ranks
from stoker.analysis.darshan.job import JobLogs
from stoker.analysis.recorder import job_values
from stoker.analysis.recorder.invocation import Invocation, split_run, stoker_words
from stoker.redaction import Redactor, quote
from stoker.store import automatic_packs, packs

_SHELL_HELPER = ["internal", "launch", "--"]
# `stoker run` refuses these beside --cache.
_PACKS_ALONE = {"--cold", "--extract"}


@dataclass(frozen=True)
class Launch:
    # The launcher and the training, with marks for their secrets.
    words: Sequence[str]
    # The options of `stoker run` that the job had already, each as one word.
    options: tuple[str, ...] = ()
    # Where it ran, if that is known.
    folder: str = ""
    # Set if a shell helper started the ranks. It is the variables that the helper needs.
    helper_settings: str | None = None
    values: JobValues = field(default_factory=JobValues)

    def with_remedy(self, remedy: Remedy) -> str:
        """Return one line for a shell."""
        packing = [_packing(root, self._pack_of(root), remedy) for root in remedy.mount]
        return " && ".join([*self._preamble(), *packing, self._run(self._options(remedy))])

    def buffers(self, folder: str) -> bool:
        """Whether `--buffer` covers a folder. The recorder cannot tell for links or C++ streams."""
        given = [word.partition("=")[2] for word in self.options if word.startswith("--buffer=")]
        real = Path(folder).resolve() if given else Path(folder)
        roots = (Path(self.folder, path).resolve() for path in given)
        return any(map(real.is_relative_to, roots))

    def profiled(self) -> str:
        return " && ".join([*self._preamble(), self._run(self.options, profile="profile")])

    def _pack_of(self, root: str) -> str:
        return str(packs.suggested_path(Path(root), Path(self.folder)))

    def _preamble(self) -> list[str]:
        is_elsewhere = self.folder and Path(self.folder) != Path.cwd()
        lines = [f"cd {self.values.quote(self.folder)}"] if is_elsewhere else []
        return lines + ['source "$(stoker shell-lib)"'] * (self.helper_settings is not None)

    def _run(self, options: Sequence[str], profile: str = "") -> str:
        parts = (part for option in options for part in option.split("=", 1))
        words, command = list(map(self.values.quote, parts)), self.values.join(self.words)
        if self.helper_settings is not None:
            helper = f"stoker_profile {profile}" if profile else "stoker_launch"
            return " ".join([f"{self.helper_settings}{helper}", *words, "--", command])
        wrappers = [" ".join(["stoker run", *words, "--"])] if words else []
        wrappers += [f"stoker profile --out {profile} --"] if profile else []
        return " ".join([*wrappers, command])

    def _options(self, remedy: Remedy) -> list[str]:
        def is_mounted(path: str) -> bool:
            return any(map(Path(self.folder, path).is_relative_to, remedy.mount))

        caches = [f"--cache={path}" for path in _outermost(remedy.cache) if not is_mounted(path)]
        kept = [
            option
            for option in self.options
            if not (option.startswith("--cache=") and is_mounted(option.partition("=")[2]))
            if not (caches and option in _PACKS_ALONE)
        ]
        mounts = [f"--mount={self._pack_of(root)}".replace(":", r"\:") for root in remedy.mount]
        buffers = [f"--buffer={path}" for path in _outermost(remedy.buffer)]
        named = {option.partition("=")[0] for option in kept}
        extras = [*(["--local=auto"] if mounts else []), *remedy.run_options]
        if caches and remedy.packed:
            folder = automatic_packs.suggested_folder(Path(remedy.packed[0]), Path(self.folder))
            extras.append(f"--packs={folder}")
        extras = [option for option in extras if option.partition("=")[0] not in named]
        return list(dict.fromkeys([*caches, *mounts, *buffers, *kept, *extras]))


def _outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(set(paths)):
        if not any(map(Path(path).is_relative_to, kept)):
            kept.append(path)
    return kept


def _packing(root: str, pack: str, remedy: Remedy) -> str:
    """Only the first job packs. `stoker run` warns if the folder has changed since."""
    words = ["stoker", "pack", root, "-o", pack, *remedy.pack_options]
    return f"{{ test -e {quote(f'{pack}/index')} || {' '.join(map(quote, words))} >&2; }}"


def combine(remedies: Sequence[Remedy]) -> Remedy:
    """Add remedies up. A folder that holds a buffered one cannot be a pack, and is cached."""
    buffers = [path for remedy in remedies for path in remedy.buffer]
    roots = _outermost(root for remedy in remedies for root in remedy.mount)
    written = [root for root in roots if any(Path(b).is_relative_to(root) for b in buffers)]
    caches = [*written, *(path for remedy in remedies for path in remedy.cache)]
    packed = [path for remedy in remedies for path in remedy.packed]
    # A limit on the capacity would hold for every folder.
    alone = remedies[0] if len(remedies) == 1 else Remedy()
    return Remedy(
        cache=tuple(caches),
        mount=tuple(root for root in roots if root not in written),
        buffer=tuple(buffers),
        pack_options=alone.pack_options,
        run_options=alone.run_options,
        # The packs go beside the first, and must lie in none.
        packed=tuple(
            it
            for it in _outermost([*caches, *buffers])
            if any(Path(p).is_relative_to(it) for p in packed)
        ),
    )


def of_job(job: JobLogs, started: Invocation | None, written: set[str]) -> Launch:
    found = (started and of_invocation(started)) or _of_processes(job)

    def is_input(path: str) -> bool:
        prefix = f"{os.path.normpath(Path(found.folder, path))}/"
        is_used, is_written = (
            any(f"{name}/".startswith(prefix) for name in names) for names in (job.paths, written)
        )
        return is_used and not is_written

    values = started.job_values if started and started.identity else _values_in_logs(job)
    return replace(found, values=JobValues(values, is_input))


def _values_in_logs(job: JobLogs) -> dict[str, str]:
    """Where none were recorded, the logs still have the job's id, and its ranks' hosts."""
    processes = sorted(filter(None, job.sidecars), key=lambda process: process.rank)
    pids = {*(one.pid for one in processes), *(discovery.process_id(one.path) for one in job.logs)}
    ids = {str(one.job_id): job_values.JOB_ID for one in job.logs if one.job_id not in pids}
    hosts = dict.fromkeys(process.host for process in processes if ids)
    return ids | {name: job_values.host(number) for number, name in enumerate(hosts, 1)}


def of_invocation(started: Invocation) -> Launch | None:
    """Return None for a sweep's point, whose command is Stoker's own."""
    options, argv = list(started.run_options), Redactor().words(started.argv)
    while found := split_run(stoker_words(argv)):
        options, argv = options + found[0], found[1]
    words = stoker_words(argv) or []
    if words[:3] == _SHELL_HELPER:
        settings = f"STOKER_SITE={quote(started.site)} " if started.site else ""
        return Launch(words[3:], tuple(options), started.folder, settings)
    if words[:2] == ["internal", "watch-point"]:
        return None
    return Launch(argv, tuple(options), started.folder)


def _of_processes(job: JobLogs) -> Launch:
    """Piece the command together from the logs alone."""
    read = pd.concat([job.posix, job.stdio], join="inner").groupby("log").bytes_read.sum()
    busiest = read.index[int(read.argmax())] if len(read) else 0
    logs, sidecars = job.logs, job.sidecars
    # Darshan joins the words with spaces, so only a sidecar has their quotes.
    commands = [
        process.command if process else shlex.join(header.command.split())
        for header, process in zip(logs, sidecars, strict=True)
    ]
    # Workers run the same program as the process that started them.
    program = commands[busiest].split()[:1]
    family = [n for n, command in enumerate(commands) if command.split()[:1] == program]
    first = min(family, key=lambda n: logs[n].start_s)
    is_whole = commands[first] and not ((process := sidecars[first]) and process.is_command_cut)
    words = Redactor().words(shlex.split(commands[first])) if is_whole else ["COMMAND"]
    is_launched = ranks.knows_ranks(job) and ranks.count(job) > 1
    return Launch(["srun", *words] if is_launched else words)
