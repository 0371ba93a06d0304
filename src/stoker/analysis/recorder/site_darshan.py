"""Runs a command under a site's Darshan, with settings that keep a whole training in its logs."""

import contextlib
import datetime
import os
import re
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from stoker.analysis.darshan import validation
from stoker.analysis.recorder import output_folder
from stoker.cluster import command
from stoker.errors import StokerError, notice
from stoker.files import PRIVATE, write_atomically
from stoker.redaction import Redactor
from stoker.store import mounts

LIBRARY_NAME = "libdarshan.so"
DEFAULT_FILES = 200_000
MAX_FILES = 20_000_000
# Darshan's needs for each file: a POSIX record, a trace of a few calls, and a long path.
_RECORD_BYTES, _TRACE_BYTES, _NAME_BYTES = 704, 3072, 160
# DXT's limit is on its memory, of which each record that is asked for brings this much.
_TRACE_RECORD_BYTES = 1024
_STREAMS = 16_384
# For what a process opens beside its data.
_SPARE_FILES = 2048
_SPARE_MIB = 16
# A build with a fixed log folder files each log under the date on which its process began.
_LONGEST_JOB_DAYS = 31


def find(environment: Mapping[str, str]) -> Path | None:
    """Find the site's Darshan library, by the variables that its modules usually set."""
    preloaded = re.split("[: ]", environment.get("LD_PRELOAD", ""))
    candidates = [Path(item) for item in preloaded if Path(item).name.startswith(LIBRARY_NAME)]
    named = sorted(
        name for name in environment if re.search("DARSHAN.*(ROOT|DIR|HOME|PREFIX)$", name)
    )
    prefixes = [Path(environment[name]) for name in named]
    if program := shutil.which("darshan-config", path=environment.get("PATH")):
        prefixes.append(Path(program).resolve().parents[1])
    candidates += [prefix / lib / LIBRARY_NAME for prefix in prefixes for lib in ("lib", "lib64")]
    searched = environment.get("LD_LIBRARY_PATH", "").split(":")
    candidates += [Path(folder, LIBRARY_NAME) for folder in searched if folder]
    return next((path.absolute() for path in candidates if os.access(path, os.R_OK)), None)


def settings(files: int, trace: bool) -> str:
    """Return a Darshan config with room for `files`.

    Python's imports alone can use up the default of 1,024.
    """
    files += _SPARE_FILES
    module_mib = (files * (_RECORD_BYTES + _TRACE_BYTES * trace) >> 20) + _SPARE_MIB
    lines = [
        f"MAX_RECORDS {files} POSIX",
        f"MAX_RECORDS {files * _TRACE_BYTES // _TRACE_RECORD_BYTES} DXT_POSIX",
        f"MAX_RECORDS {_STREAMS} STDIO",
        f"MODMEM {module_mib}",
        f"NAMEMEM {(files * _NAME_BYTES >> 20) + 2}",
        r"NAME_EXCLUDE \.py$,\.pyc$,\.so$,/site-packages/,/__pycache__/ *",
        "APP_EXCLUDE (^|/)srun$,(^|/)stoker-native$",
        *(["MOD_ENABLE DXT_POSIX"] if trace else []),
    ]
    return "".join(f"{line}\n" for line in lines)


def record(argv: Sequence[str], out: Path, library: Path, files: int, trace: bool) -> int:
    with tempfile.TemporaryDirectory(prefix=".darshan", dir=out) as name:
        work = Path(name)
        (work / "darshan.conf").write_text(settings(files, trace))
        for ahead in range(-1, _LONGEST_JOB_DAYS):
            day = datetime.date.today() + datetime.timedelta(ahead)
            (work / f"{day.year}/{day.month}/{day.day}").mkdir(parents=True)
        environment = mounts.with_observer(os.environ, library, [out])
        environment.pop("DARSHAN_DISABLE", None)
        environment.pop("DARSHAN_LOGFILE", None)
        environment |= dict.fromkeys(["DARSHAN_MMAP_LOGPATH", *_log_variables(library)], str(out))
        environment |= {"DARSHAN_ENABLE_NONMPI": "1", "DARSHAN_LOGPATH": str(work)}
        environment["DARSHAN_CONFIG_PATH"] = str(work / "darshan.conf")
        status = command.run(argv, environment)
        logs = [log.replace(out / log.name) for log in list(work.rglob("*.darshan*"))]
    # Until the last task has ended, a process may still be counting in its mmap log.
    is_last, killed = not any(out.glob(".darshan*/")), out.glob("[!.]*_mmap-log-*.darshan")
    redactor = Redactor()
    has_secret = redactor.words(argv) != list(argv)
    for log in [*logs, *(killed if is_last else [])]:
        with contextlib.suppress(FileNotFoundError):
            _conceal(log, redactor, has_secret)
    if status not in (command.CANNOT_RUN, command.NOT_FOUND):
        notice(output_folder.summary_line(len(list(out.glob("*.darshan"))), out))
    return status


def _conceal(log: Path, redactor: Redactor, has_secret: bool) -> None:
    """Darshan writes each process's whole command into its log."""
    try:
        validation.edit_command(log, lambda text: os.fsencode(redactor.text(os.fsdecode(text))))
    except (validation.UnreadableLog, zlib.error, EOFError):
        # Of an unfinished log, only its name is ever used.
        if has_secret and log.name.endswith("_partial"):
            write_atomically(log, b"")
    log.chmod(PRIVATE)


def require() -> Path:
    if library := find(os.environ):
        return library
    raise StokerError(
        f"there is no {LIBRARY_NAME}. Load the site's module, set DARSHAN_ROOT, or leave out "
        "--darshan to use Stoker's recorder."
    )


def _log_variables(library: Path) -> list[str]:
    """Return the variables that name the log folder, which are chosen when Darshan is built."""
    program = library.parents[1] / "bin/darshan-config"
    names = ""
    if os.access(program, os.X_OK):
        argv = [str(program), "--log-path-by-env"]
        names = subprocess.run(argv, capture_output=True, text=True, check=False).stdout
    # A build may use a variable such as HOME, which the job needs as it is.
    return ["DARSHAN_LOG_DIR_PATH", *re.findall(r"\w*DARSHAN\w*", names)]
