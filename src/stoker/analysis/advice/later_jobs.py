"""Keeps what held for the profiled job alone out of a command that later jobs will run."""

import collections
import datetime
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stoker import redaction
from stoker.analysis.advice.findings import Remedy
from stoker.analysis.recorder.job_values import ARRAY_ID, JOB_ID

# The name of one save or one run, of which the next job makes another.
_NUMBERED = re.compile(
    r"(tmp.?)?(.*[-_.])?(checkpoint|ckpt|(global.?)?step|epoch|iter|version)[-_=.]?\d+(\W.*|_.*)?",
    re.IGNORECASE,
)
_DATED = re.compile(r"20\d\d[-_]?[01]\d[-_]?[0-3]\d|^\d+$|^(?=.*\d)[0-9a-f]{8,}$")
# A short id or a plain word may be anything, unless its option says what it is.
_ID_OPTION = re.compile(
    r"(rdzv|job|run|wandb|exp\w*)[-_.]?id\W*$|(out|dir|name|log|save)", re.IGNORECASE
)
_HOST_OPTION = re.compile(r"addr|host|endpoint|master|node|//$|^-w", re.IGNORECASE)
_SURE_DIGITS = 5


@dataclass(frozen=True)
class JobValues:
    """One job's id, hosts and folders, each with the shell's expression for it."""

    expressions: Mapping[str, str] = field(default_factory=dict)
    # Whether the job only read what lies at a path, so that an earlier job gave it its name.
    is_input: Callable[[str], bool] = lambda _: False

    def join(self, words: Sequence[str]) -> str:
        """Quote words for a shell, with expressions in the place of the job's values."""
        return " ".join(map(self.quote, words, ["", *words]))

    def quote(self, word: str, previous: str = "") -> str:
        quoted, done = "", 0
        for found in self.find(word, previous):
            before = word[done : found.start()]
            quoted += (before and redaction.quote(before)) + f'"{self.expressions[found[0]]}"'
            done = found.end()
        return quoted + (redaction.quote(word[done:]) if word[done:] or not quoted else "")

    def find(self, word: str, previous: str = "") -> Iterator[re.Match[str]]:
        values = "|".join(map(re.escape, sorted(self.expressions, key=len, reverse=True)))
        alone = rf"(?:(?<![A-Za-z0-9])(?<!\d\.)|(?<=^-w))(?:{values})(?![A-Za-z0-9]|\.\d)"
        # A long id is known even beside letters, as in `job1234567`.
        ids = [v for v in self.expressions if v.isdecimal() and len(v) >= _SURE_DIGITS]
        pattern = "|".join([alone, *(rf"(?<!\d){value}(?!\d)" for value in ids)])
        for found in re.finditer(pattern, word) if values else ():
            if self._is_meant(found, previous):
                yield found

    def _is_meant(self, found: re.Match[str], previous: str) -> bool:
        value, word = found[0], found.string
        before, after = word[: found.start()], word[found.end() :]
        is_id = self.expressions[value] in (JOB_ID, ARRAY_ID)
        if value.startswith("/"):
            return after[:1] in "/ \"':;" and re.search(r"[^\s=:\"']\Z", before) is None
        # As in srun's -n1.
        if before.split(" ")[-1] in ("-", "--"):
            return False
        if is_id and len(value) >= _SURE_DIGITS:
            return True
        start = re.split(r"[\s=]", before)[-1]
        if self.is_input(start + value + re.split(r"[\s/]", after)[0]):
            return False
        earlier = f"{previous} {before[: len(before) - len(start)]}".replace("=", " ").split()
        option = earlier[-1] if earlier else ""
        if is_id:
            return "/" in start or bool(_ID_OPTION.search(option) and not _is_count(option))
        has_digit = any(map(str.isdecimal, value))
        return has_digit or bool(re.match(r":\d", after) or _HOST_OPTION.search(option + start))


def _is_count(option: str) -> bool:
    return bool(re.search(r"every|steps|interval|freq|limit|level|timeout|dropout|dim", option))


def folder_of_all_runs(path: str, workplace: str, values: JobValues, is_output: bool) -> str:
    """Cut a path before the first name that belongs to one save or one run.

    Names in the job's working folder stay. Inputs are often named by dates and hashes for good.
    """
    kept = Path(path)
    for part in (Path(path), *Path(path).parents):
        if Path(workplace).is_relative_to(part) or len(part.parts) <= 3:
            break
        is_own = any(values.find(f"/{part.name}")) and is_output
        if _NUMBERED.fullmatch(part.name) or is_own or (is_output and _DATED.search(part.name)):
            kept = part.parent
    return str(kept)


def lasting(remedy: Remedy, workplace: str, values: JobValues, written: set[str]) -> Remedy | None:
    """Return the remedy with paths that every later job has too, or None if none is left."""
    families = collections.defaultdict(set)
    for part in _with_parents(written):
        families[part.parent, _family(part)].add(part.name)

    def source(path: str) -> str | None:
        if any(found[0].startswith("/") for found in values.find(path)):
            return None
        kept = Path(folder_of_all_runs(path, workplace, values, is_output=False))
        for part in (kept, *kept.parents):
            # The job saves successors beside it, so some job will delete it.
            siblings = families[part.parent, _family(part)] - {part.name}
            is_rotated = _family(part) != part.name and siblings
            if is_rotated and not Path(workplace).is_relative_to(part) and len(part.parts) > 3:
                kept = part.parent
        # Elsewhere than on the job's cluster, every path would seem to be gone.
        while workplace and Path(workplace).is_dir() and not os.path.lexists(kept):
            if len((kept := kept.parent).parts) < 3:
                return None
        return str(kept)

    mount = tuple(path for path in remedy.mount if source(path) == path)
    others = [*remedy.cache, *(path for path in remedy.mount if path not in mount)]
    cache = tuple(dict.fromkeys(filter(None, map(source, others))))
    buffer = tuple(folder_of_all_runs(path, workplace, values, True) for path in remedy.buffer)
    if not (cache or mount or buffer):
        return None
    kept = remedy if mount == remedy.mount else Remedy()
    packed = tuple(filter(None, map(source, remedy.packed)))
    return replace(kept, cache=cache, mount=mount, buffer=buffer, packed=packed)


def _family(path: Path) -> str:
    return re.sub(r"\d+", "0#", re.sub(r"^\.?tmp\W?|\.(tmp|part)$", "", path.name))


def _with_parents(paths: set[str]) -> set[Path]:
    files = set(map(Path, paths))
    return files | {
        parent for folder in {p.parent for p in files} for parent in (folder, *folder.parents)
    }


def cautions(
    words: Sequence[str], workplace: str, read: Sequence[str], start_s: float
) -> list[str]:
    """Name the user's own arguments that a later job cannot repeat, and that no shell can renew."""
    said = [
        f"Set ${name} first. A profile keeps no secrets." for name in redaction.to_be_set(words)
    ]
    day = datetime.date.fromtimestamp(start_s)
    for value in dict.fromkeys(word.rpartition("=")[2] for word in words):
        path = os.path.normpath(Path(workplace, value))
        if re.search(f"{day:%Y[-_]?%m[-_]?%d}", value):
            said.append(f"{redaction.quote(value)} holds the date of the profiled job. Renew it.")
        elif (
            Path(workplace).is_dir()
            and not os.path.lexists(path)
            and any(f"{name}/".startswith(f"{path}/") for name in read)
        ):
            said.append(f"{redaction.quote(value)} is gone since the job read it. Replace it.")
    return said
