"""Repeats the command that started a job, with a remedy's options added."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stoker.analysis.advice.findings import Remedy
from stoker.analysis.darshan import ranks
from stoker.analysis.darshan.job import JobLogs
from stoker.analysis.recorder.invocation import Invocation, split_run, stoker_words
from stoker.store import packs

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\udc80-\udcff]")
_SHELL_HELPER = ["internal", "launch", "--"]
# `stoker run` refuses these beside --cache.
_PACKS_ALONE = {"--cold", "--extract"}


@dataclass(frozen=True)
class Launch:
    # The launcher and the training, quoted for a shell.
    command: str
    # The options of `stoker run` that the job had already, each as one word.
    options: tuple[str, ...] = ()
    # Where it ran, if that is known.
    folder: str = ""
    # Set if a shell helper started the ranks. It is the variables that the helper needs.
    helper_settings: str | None = None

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
        lines = [f"cd {quote(self.folder)}"] if is_elsewhere else []
        return lines + ['source "$(stoker shell-lib)"'] * (self.helper_settings is not None)

    def _run(self, options: Sequence[str], profile: str = "") -> str:
        words = [quote(part) for option in options for part in option.split("=", 1)]
        if self.helper_settings is not None:
            helper = f"stoker_profile {profile}" if profile else "stoker_launch"
            return " ".join([f"{self.helper_settings}{helper}", *words, "--", self.command])
        wrappers = [" ".join(["stoker run", *words, "--"])] if words else []
        wrappers += [f"stoker profile --out {profile} --"] if profile else []
        return " ".join([*wrappers, self.command])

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
    return f"{{ test -e {quote(f'{pack}/index')} || {join(words)} >&2; }}"


def combine(remedies: Sequence[Remedy]) -> Remedy:
    """Add remedies up. A folder that holds a buffered one cannot be a pack, and is cached."""
    buffers = [path for remedy in remedies for path in remedy.buffer]
    roots = _outermost(root for remedy in remedies for root in remedy.mount)
    written = [root for root in roots if any(Path(b).is_relative_to(root) for b in buffers)]
    caches = [*written, *(path for remedy in remedies for path in remedy.cache)]
    # A limit on the capacity would hold for every folder.
    alone = remedies[0] if len(remedies) == 1 else Remedy()
    return Remedy(
        cache=tuple(caches),
        mount=tuple(root for root in roots if root not in written),
        buffer=tuple(buffers),
        pack_options=alone.pack_options,
        run_options=alone.run_options,
    )


def quote(word: str) -> str:
    """Quote a word for bash or zsh, on one line whatever it holds."""
    if not _UNPRINTABLE.search(word):
        return shlex.quote(word)
    escaped = word.replace("\\", r"\\").replace("'", r"\'")
    as_bytes = _UNPRINTABLE.sub(lambda found: rf"\x{os.fsencode(found[0])[0]:02x}", escaped)
    return f"$'{as_bytes}'"


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def of_invocation(started: Invocation) -> Launch | None:
    """Return None for a sweep's point, whose command is Stoker's own."""
    options, argv = list(started.run_options), started.argv
    while found := split_run(stoker_words(argv)):
        options, argv = options + found[0], found[1]
    words = stoker_words(argv) or []
    if words[:3] == _SHELL_HELPER:
        settings = f"STOKER_SITE={quote(started.site)} " if started.site else ""
        return Launch(join(words[3:]), tuple(options), started.folder, settings)
    if words[:2] == ["internal", "watch-point"]:
        return None
    return Launch(join(argv), tuple(options), started.folder)


def of_processes(job: JobLogs, busiest: int) -> Launch:
    """Piece the command together from the logs alone. `busiest` is the log that read the most."""
    logs, sidecars = job.logs, job.sidecars
    # Darshan joins the words with spaces, so only a sidecar has their quotes.
    commands = [
        process.command if process else shlex.join(header.command.split())
        for header, process in zip(logs, sidecars, strict=True)
    ]
    # Workers run the same program as the process that started them.
    program = commands[busiest].split()[:1]
    family = [n for n, command in enumerate(commands) if command.split()[:1] == program]
    command = commands[min(family, key=lambda n: logs[n].start_s)]
    command = join(shlex.split(command)) if command else "COMMAND"
    is_launched = ranks.knows_ranks(job) and ranks.count(job) > 1
    return Launch(f"srun {command}" if is_launched else command)
