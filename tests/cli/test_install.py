"""Stoker as pip installs it, outside the checkout."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import trees
from projects import Project
from running import ROOT, python, refusal, require, run

# The standard library and click are all that the store may import.
WITHOUT_EXTRAS = """import sys
class Absent:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "click", "stoker"}:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
from stoker.cli import main
main()"""


def test_the_store_needs_no_extra_and_other_commands_name_theirs(dataset, tmp_path):
    bare = python(WITHOUT_EXTRAS)
    assert "advise" in run(*bare, "--help").stdout
    run(*bare, "init", tmp_path / "project")
    run(*bare, "pack", dataset, "-o", tmp_path / "pack")
    served = run(*bare, "run", f"--mount={tmp_path / 'pack'}:/data", "--", "cat", "/data/hello.txt")
    assert served.stdout == "hello\n"
    run(*bare, "drain", dataset, tmp_path / "drained", "--settle=0")
    assert "reads served" in run(*bare, "check", tmp_path, "--only=cache", "--calls=100").stdout
    for words in (["plan", "x"], ["advise", tmp_path], ["parse", "darshan", tmp_path], ["doctor"]):
        assert "pip install 'stoker[analysis]'" in refusal(*bare, *words)
    assert "stoker[analysis]" in refusal(
        *bare, "profile", "--out", tmp_path / "out", "true", status=125
    )
    assert "pip install 'stoker[workflow]'" in refusal(*bare, "internal", "report")


def test_progress_shows_only_on_a_terminal(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/noise").write_bytes(os.urandom(8_000_000))
    words = ["stoker", "pack", "data", "--codec=xz", "--threads=1", "-o"]
    assert run(*words, "quiet", cwd=tmp_path).stderr == ""
    shown = run(
        *python("import pty, sys; pty.spawn(sys.argv[1:])", *words, "shown"),
        cwd=tmp_path,
        env={"TERM": "xterm"},
        input="",
    )
    assert "packing" in shown.stdout


def test_a_warning_fails_the_lint_but_not_a_build(tmp_path):
    shutil.copy(ROOT / "hatch_build.py", tmp_path)
    trees.write(tmp_path / "native/part", {"libc/part.c": b"#warning of a newer compiler\n"})
    (tmp_path / "libstoker_part.a").write_text("!<arch>\n")
    link = """from hatch_build import Path, link_library
link_library(Path("native/part"), Path("part.so"))"""
    assert "of a newer compiler" in run(*python(link), cwd=tmp_path).stderr
    assert (tmp_path / "part.so").exists()
    assert "-Werror" in run(sys.executable, tmp_path / "hatch_build.py", status=1).stderr


def with_only_system_tools():
    """The words that run a command without the compilers and the cargo of conda."""
    outside = [it for it in os.get_exec_path() if not Path(it).is_relative_to(sys.prefix)]
    cargo = shutil.which("cargo", path=os.pathsep.join(outside))
    require(cargo, "The system has no cargo. Install Rust with rustup.")
    chosen = [name for name in os.environ if re.fullmatch("CC|CXX|AR|CARGO_TARGET_.*", name)]
    unset = [f"--unset={name}" for name in chosen]
    return ["env", *unset, f"PATH=/usr/bin:/bin:{Path(cargo).parent}"]


@pytest.fixture(scope="module", params=["wheel", "git"])
def programs(request, tmp_path_factory):
    """The bin/ of a new venv of the system's Python that has Stoker, without extras.

    It needs a package index.
    """
    tmp_path = tmp_path_factory.mktemp("install")
    pip = [tmp_path / "venv/bin/pip"]
    if request.param == "git":
        location = f"git+{ROOT.as_uri()}"
        pip = [*with_only_system_tools(), *pip]
    else:
        # The wheel is built from the sdist, which tests both.
        run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path, cwd=ROOT)
        (sdist,) = tmp_path.glob("*.tar.gz")
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", sdist, cwd=tmp_path, timeout=1800)
        location = next(tmp_path.glob("stoker-*-py3-none-manylinux_2_*.whl")).as_uri()
    run("/usr/bin/python3", "-m", "venv", tmp_path / "venv")
    run(*pip, "install", location, timeout=1800)
    return tmp_path / "venv/bin"


@pytest.mark.long
def test_an_installation_caches_mounts_and_buffers(programs, dataset, tmp_path):
    def installed(*words):
        """No other Stoker is on the PATH."""
        return run(programs / "stoker", *words, env={"PATH": "/usr/bin:/bin"}, cwd=tmp_path)

    cached = installed("run", f"--cache={dataset}", "--local=local", "--", "cat", "data/hello.txt")
    assert cached.stdout == "hello\n"
    assert " in 1 read, for " in cached.stderr

    installed("pack", dataset, "-o", "pack")
    assert (
        installed("run", "--mount=pack:/data", "--", "cat", "/data/hello.txt").stdout == "hello\n"
    )

    save = ["dd", "if=/dev/zero", "of=out/weights", "bs=1M", "count=20"]
    (tmp_path / "out").mkdir()
    assert "drained 1 file" in installed("run", "--buffer=out", "--local=local", "--", *save).stderr
    assert (tmp_path / "out/weights").read_bytes() == bytes(20 << 20)


@pytest.mark.long
def test_an_installation_runs_the_demo(programs, tmp_path):
    """It needs conda-forge."""
    run(programs / "stoker", "init", tmp_path / "project")
    run(programs / "pip", "install", "stoker[workflow]")
    assert "\nVerdict: " in Project(tmp_path / "project").short_demo(timeout=1800).stdout
    assert (tmp_path / "project/results/scaling.csv").read_text().count(",cold,emulated,ok,") == 2
    run(programs / "snakemake", "--lint", cwd=tmp_path / "project")
