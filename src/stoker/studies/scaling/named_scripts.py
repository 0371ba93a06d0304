"""Finds the scripts and config files that a user's command names, so that an edit is noticed.

The command is read and never run. A word counts if it names a file of code or of settings, so
data, checkpoints and logs are left alone.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_SHELL = {".sh", ".bash", ".sbatch", ".slurm"}
_CODE = {".py", ".pyz", ".ipynb", ".r", ".jl", ".lua", ".pl", *_SHELL}
_SETTINGS = {".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet"}
# JSON holds labels and results as often as settings.
_SAYS_SETTINGS = re.compile(r"conf|cfg|param|setting|recipe|deepspeed|args", re.IGNORECASE)
# A redirection, or an option, whose file the command writes or goes on from.
_SAYS_OUTPUT = re.compile(
    r">|^(-o|tee)$|(?<![a-z])(out|output|outfile|log|logfile|save|dump|write|export|results?"
    r"|metrics|report|summary|stats|ckpt|checkpoint|resume)(?![a-z])",
    re.IGNORECASE,
)
_SHELL_SHEBANG = re.compile(rb"#!.*\b(ba|z|k|da)?sh\b")
_HEAD_BYTES = 128


def digests(command: str, setup: Sequence[str] = ()) -> dict[str, str]:
    """Return the SHA-256 of each file, by its path, which is relative inside the project."""
    search = _Search()
    # These may change the folder, or the PYTHONPATH.
    search.read("\n".join(setup))
    search.found.clear()
    search.read(command)
    return search.found


class _Search:
    """Follows a command's words from left to right, with the folders that it has entered."""

    def __init__(self) -> None:
        self.found: dict[str, str] = {}
        # The latest first. A subshell may have returned to an earlier one.
        self._folders = [Path.cwd()]
        self._variables = dict(os.environ)

    def read(self, text: str) -> None:
        before = ""
        for word in map(self._expanded, _words(text)):
            name, is_assigned, value = word.partition("=")
            if re.fullmatch(r"-[a-z]*c", before) and " " in word:
                self.read(word)
            elif before in ("cd", "pushd", "--chdir"):
                self._folders[:0] = [path for path in self._places(word) if os.path.isdir(path)][:1]  # noqa: PTH112
            elif before in ("-m", "--module") and self._add_module(word):
                pass
            elif is_assigned:
                self._variables[name] = value
                self._add(value, name)
            else:
                self._add(word, before)
            before = word

    def _expanded(self, word: str) -> str:
        known = self._variables | {"PWD": str(self._folders[0])}
        text = re.sub(r"\$\{?(\w+)\}?", lambda match: known.get(match[1], match[0]), word)
        return os.path.expanduser(text)  # noqa: PTH111

    def _places(self, word: str) -> list[Path]:
        return [folder / word for folder in self._folders]

    def _add_module(self, module: str) -> bool:
        stem, tops = module.replace(".", "/"), self._variables.get("PYTHONPATH", "").split(":")
        # A project that is installed as editable often keeps its packages in src/.
        names = (
            Path(top, stem + end) for top in ("", *tops, "src") for end in (".py", "/__main__.py")
        )
        return any(self._add(str(name), "") for name in names)

    def _add(self, word: str, option: str) -> bool:
        """Add the file that `word` names, if it counts after `option`, and say whether it did."""
        path = next(filter(os.path.isfile, self._places(word)), None)
        if not path:
            return False
        key = os.fsencode(_in_project(path)).decode(errors="backslashreplace")
        with suppress(OSError), path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            if key not in self.found and _counts(path, head, option):
                file.seek(0)
                self.found[key] = hashlib.file_digest(file, "sha256").hexdigest()
                if path.suffix in _SHELL or _SHELL_SHEBANG.match(head):
                    self._read_script(path)
        return key in self.found

    def _read_script(self, path: Path) -> None:
        """Many a script first enters its own folder, by means that only a shell can follow."""
        outer = self._folders
        self._folders = [*outer, path.parent]
        self.read(path.read_text(errors="surrogateescape"))
        self._folders = outer


def _counts(path: Path, head: bytes, option: str) -> bool:
    suffix = path.suffix.lower()
    if suffix in _CODE:
        return ">" not in option
    if suffix in _SETTINGS or (
        suffix == ".json" and _SAYS_SETTINGS.search(f"{option} {path.name}")
    ):
        is_option = not re.search(r"[./]", option)
        return not (is_option and _SAYS_OUTPUT.search(option))
    # An environment's programs, such as torchrun, change when it is made again or moved.
    is_installed = path.with_name("python3").exists() or path.with_name("python").exists()
    return head.startswith((b"#!", b"\x7fELF")) and not is_installed


def _in_project(path: Path) -> Path:
    """Name a file so that the name holds after the project has moved."""
    plain = Path(os.path.normpath(path))
    for spelling in (plain, plain.parent.resolve() / plain.name):
        if spelling.is_relative_to(Path.cwd()):
            return spelling.relative_to(Path.cwd())
    return plain


def _words(text: str) -> Iterator[str]:
    """Split as a shell would. A quote that seems open, as in a here-document, costs its line only."""
    plain = re.sub(r"(?m)(^|[ \t])#[^\n\"]*$", "", text.replace("\\\n", ""))
    try:
        yield from list(_lexer(plain))
    except ValueError:
        for line in plain.splitlines():
            with suppress(ValueError):
                yield from _lexer(line)


def _lexer(text: str) -> shlex.shlex:
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    return lexer
