"""The dynamic loader finds packed libraries wherever it would find real ones."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest
from running import python, run

TAGS = {"RPATH": "-Wl,--disable-new-dtags", "RUNPATH": "-Wl,--enable-new-dtags"}


def needs(library, way, owner):
    """The flags that link `owner` to `library`, and say where to find it."""
    flags = [f"-L{library.parent}", f"-l:{library.name}", "-Wl,--allow-shlib-undefined"]
    return flags + finds(library, way, owner)


def finds(library, way, owner):
    tag, _, spelling = way.partition(" ")
    relative = library.parent.relative_to(owner.parent, walk_up=True)
    folder = {"$ORIGIN": f"$ORIGIN/{relative}", "absolute": library.parent}.get(spelling)
    return [TAGS[tag], f"-Wl,-rpath,{folder}"] if folder else []


def loaded(done):
    lines = done.stderr.splitlines()
    return [Path(line.removeprefix("loaded ")) for line in lines if line.startswith("loaded /")]


WAYS = [f"{tag} {spelling}" for tag in TAGS for spelling in ("$ORIGIN", "absolute")]
WAYS += ["LD_LIBRARY_PATH"]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.usefixtures("_or_cached")
def test_any_chain_of_libraries_loads_as_it_did_before_it_was_packed(software, tmp_path, seed):
    rng, searched, below = random.Random(seed), [], None

    def place(name, may_be_real):
        root = tmp_path / "real" if may_be_real and rng.random() < 0.3 else software.root
        return root / rng.choice(["lib", f"{name}/deep"]) / name

    def way_to(library):
        if (way := rng.choice(WAYS)) == "LD_LIBRARY_PATH":
            searched.append(str(library.parent))
        return way

    for digit, name in enumerate(["bottom", "middle", "top"], 1):
        path = place(f"lib{name}.so", may_be_real=name == "top")
        flags = needs(below, way_to(below), path) if below else []
        software.library(path, name, digit, *flags, calls=below and below.stem[3:])
        if rng.random() < 0.5:
            path.symlink_to(path.rename(f"{path}.1").name)
        below = path
    paths = [place(name, may_be_real=True) for name in ("linked", "by-name", "by-path")]
    software.program(paths[0], "-DLINKED", *needs(below, way_to(below), paths[0]))
    software.program(paths[1], *finds(below, way_to(below), paths[1]))
    software.program(paths[2])
    script = f"""export LD_LIBRARY_PATH={":".join(searched)}
        {paths[0]}; {paths[1]} {below.name} {below.name}; {paths[2]} {below} {below}"""
    assert run("sh", "-ec", script).stdout == "123\n" * 5
    software.seal()
    assert software.run("sh", "-ec", script).stdout == "123\n" * 5


@pytest.mark.parametrize("way", WAYS)
def test_a_changed_library_is_loaded_unless_the_mount_is_a_snapshot(software, way):
    bottom = software.library("other/libbottom.so", "bottom", 1)
    top = software.root / "lib/libtop.so"
    software.library(top, "top", 2, *needs(bottom, way, top), calls="bottom")
    program = software.program("bin/program")
    software.seal(delete=False)
    software.library(bottom, "bottom", 9)
    search = {"LD_LIBRARY_PATH": bottom.parent}
    done = software.run(program, top, env=search, options=["--snapshot"])
    assert done.stdout == "12\n"
    assert [path.name for path in loaded(done)][-2:] == [top.name, bottom.name]
    assert not any(path.is_relative_to(software.root) for path in loaded(done))
    done = software.run(program, top, env=search)
    assert done.stdout == "92\n"
    assert [path.name for path in loaded(done) if path.is_relative_to(software.root)] == [
        bottom.name
    ]


@pytest.mark.usefixtures("_or_cached")
def test_a_real_caller_keeps_its_own_runpath(software, tmp_path):
    top = software.library(tmp_path / "real/lib/libtop.so", "top", 7)
    program = tmp_path / "real/program"
    software.program(program, *finds(top, "RUNPATH $ORIGIN", program))
    software.script("unrelated", "")
    software.seal()
    assert software.run(program, top.name).stdout == "7\n"


@pytest.mark.usefixtures("_or_cached")
def test_a_packed_library_finds_a_real_neighbour_of_the_mount(software, tmp_path):
    bottom = software.library(tmp_path / "beside/libbottom.so", "bottom", 1)
    top = software.root / "libtop.so"
    software.library(top, "top", 2, *needs(bottom, "RPATH $ORIGIN", top), calls="bottom")
    program = software.program(tmp_path / "program")
    software.seal()
    assert software.run(program, top).stdout == "12\n"


@pytest.mark.usefixtures("_or_cached")
def test_a_packed_library_may_be_preloaded_and_the_variables_stay_as_given(software):
    top = software.library("lib/libtop.so", "top", 1)
    other = software.library("other/libother.so", "top", 5)
    program = software.program("linked", "-DLINKED", *needs(top, "LD_LIBRARY_PATH", top))
    software.seal()
    script = f"""export LD_LIBRARY_PATH={top.parent} LD_PRELOAD=$LD_PRELOAD:{other}
        {program}; env | grep -c -e "^LD_PRELOAD=$LD_PRELOAD$" -e STOKER_GIVEN -e '[.]tree/'"""
    assert software.run("sh", "-ec", script).stdout == "5\n1\n"


def test_errors_name_what_is_missing(software):
    bottom = software.library("libbottom.so", "bottom", 1)
    top = software.root / "libtop.so"
    software.library(top, "top", 2, *needs(bottom, "RPATH $ORIGIN", top), calls="bottom")
    text = software.script("libtext.so", "INPUT(-lc)\n" * 10)
    bottom.unlink()
    software.seal(delete=False)
    added = software.library("libadded.so", "top", 3)
    code = """import ctypes, sys
for path in sys.argv[1:]:
    try: ctypes.CDLL(path)
    except OSError as error: print(error)"""
    said = software.run(
        *python(code, top, text, added, bottom), options=["--snapshot"]
    ).stdout.splitlines()
    assert said[0].startswith("libbottom.so: cannot open shared object file")
    assert said[1].endswith("libtext.so: invalid ELF header")
    assert said[2].startswith(f"{added} (in its pack): cannot open shared object file")
    assert said[3].startswith(f"{bottom}: cannot open shared object file")


def test_debugging_sections_are_not_staged_for_the_loader_but_can_be_read(software, tmp_path):
    (noise := tmp_path / "noise").write_bytes(random.Random(0).randbytes(8_000_000))
    (source := tmp_path / "debug.s").write_text(f'.section .debug_noise\n.incbin "{noise}"\n')
    top = software.library("libtop.so", "top", 4, source, "-Wl,-z,noexecstack")
    program, whole = software.program(tmp_path / "program"), shutil.copy(top, tmp_path / "whole")
    # Only an environment is not filled in behind the job.
    (software.root / "conda-meta").mkdir()
    software.seal()
    assert software.run(program, top, options=[f"--stats={tmp_path / 'stats'}"]).stdout == "4\n"
    assert json.loads((tmp_path / "stats").read_text())["nodes"][0]["shared_bytes"] < 2_000_000
    script = f"""copy=$({program} {top} 2>&1 | sed -n 's/^loaded \\(.*libtop.so\\)/\\1/p')
        cmp "$copy" {whole}; STOKER_RESTORE_ENV=0 LD_PRELOAD= readelf --sections --wide "$copy" """
    assert re.search(r"\.debug_noise +NOBITS", software.run("sh", "-ec", script).stdout)
