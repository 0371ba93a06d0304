"""Runs Stoker and its clients as a user would."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests/reference"
POSIX_PROBE = ROOT / "tests/store/clients/posix_probe.py"
TRAIN_PYTHON = ROOT / ".envs/train/bin/python"
MOUNT = "/stoker-test/data"
STRICT_C = ["-O2", "-Wall", "-Wextra", "-Werror"]


def run(*words, status=0, timeout=600, env=None, **options):
    """Return the finished process, with text output. `status=None` accepts any."""
    done = subprocess.run(
        list(map(str, words)),
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=timeout,
        check=False,
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        **options,
    )
    assert status in (None, done.returncode), (
        f"{done.returncode}\n{done.stdout[-2000:]}\n{done.stderr}"
    )
    return done


def stoker(*words, **options):
    return run("stoker", *words, **options)


def stoker_json(*words):
    return json.loads(stoker(*words, "--json").stdout)


def refusal(*words, status=1, **options):
    """Return the one line with which a command fails."""
    (line,) = run(*words, status=status, **options).stderr.splitlines()
    assert line.startswith("stoker: ")
    return line


def quoted(*words):
    return shlex.join(map(str, words))


def python(code, *arguments):
    return [sys.executable, "-c", code, *arguments]


def compile_client(source, folder, *flags):
    compiler = (
        os.environ.get("CXX", "c++") if source.suffix == ".cc" else os.environ.get("CC", "cc")
    )
    run(compiler, *STRICT_C, source, "-o", folder / source.stem, *flags)
    return folder / source.stem


def public_files(name):
    """A folder of other people's files, which the repository may not hold."""
    path = ROOT.parent / "shared/reference" / name
    if not path.exists():
        pytest.skip(f"It needs other people's files, which are not shipped, in {path}.")
    return path


def require(is_there, reason):
    """Skip a test that this machine cannot run, except in CI, which must run them all."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def frameworks_python():
    path = ROOT / ".envs/frameworks/bin/python"
    require(path.exists(), "The frameworks are missing. Run `scripts/setup frameworks`.")
    return path


def in_mount_namespace(script, *arguments):
    """The words that run a shell script which may mount things, seen by nothing else."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    require(run(*unshare, "true", status=None).returncode == 0, "user namespaces are not allowed")
    return [*unshare, "sh", "-ec", script, "sh", *arguments]


def on_cluster(nodes, *words, shared_fs=False, strict=True, **options):
    """Run a command on the head of a new test cluster, which has a production site's settings.

    `strict=False` suits a test that times its jobs or has many nodes, since bound tasks of all
    nodes share this machine's first CPU. It also suits one that mounts a disk under a running job,
    or looks into a job's /tmp or /dev/shm, since a strict job has its own mounts.
    """
    flags = {"--shared-fs": shared_fs, "--strict": strict}
    cluster = [ROOT / "scripts/test-cluster", *(flag for flag in flags if flags[flag])]
    check = run(*cluster, "--check", status=None)
    require(check.returncode == 0, check.stderr.strip())
    return run(*cluster, nodes, *words, **options)


def in_guest(kind, *words, **options):
    """Run a command in a new guest of scripts/test-guest."""
    check = run(ROOT / "scripts/test-guest", kind, "--check", status=None)
    require(check.returncode == 0, check.stderr.strip())
    return run(ROOT / "scripts/test-guest", kind, *words, **{"timeout": 1800, **options})
