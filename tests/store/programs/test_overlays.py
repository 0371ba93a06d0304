"""A cached environment's large library is the real file, with the node's copy of its used parts on top."""

import json
import platform
import random
import shutil
import time
from pathlib import Path

import pytest
import trees
from running import on_cluster, python, quoted, run

ORIGIN = ["-Wl,--disable-new-dtags", "-Wl,-rpath,$ORIGIN"]
LARGE = Path(__file__).parent / "clients/large.c"
MIB = 1 << 20
# For each MiB that an argument names, prints its value, and whether that came from the node.
PEEK = """import ctypes, os, sys
library = ctypes.CDLL(sys.argv[1])
library.address_of.restype = ctypes.c_size_t
def is_local(address):
    for span, *_, path in map(str.split, open("/proc/self/maps")):
        start, end = (int(number, 16) for number in span.split("-"))
        if start <= address < end: return path.endswith(".overlay")
for at in (ctypes.c_long(int(word) << 20) for word in sys.argv[2:]):
    print(library.peek(at), is_local(library.address_of(at)), flush=True)
"""


@pytest.fixture
def software(software):
    software.is_cached = True
    return software


def large(software, path, name, digit, *flags, fill=100, calls=None):
    return software.library(path, name, digit, LARGE, f"-DFILL={fill}", *flags, calls=calls)


def peek(software, library, *places, end="", options=(), **settings):
    """Returns what was printed, and the MiB that the agent has fetched."""
    stats = software.root.with_name("stats.json")
    words = python(PEEK + end, library, *places)
    done = software.run(*words, options=[f"--stats={stats}", *options], **settings)
    return done.stdout.splitlines(), json.loads(stats.read_text())["nodes"][0]["shared_bytes"] / MIB


@pytest.mark.parametrize("end", ["", "os._exit(0)"])
def test_later_runs_fetch_only_what_was_used_and_learn_the_rest(software, end):
    library = large(software, "lib/liblarge.so", "top", 1)
    software.seal()
    printed, fetched = peek(software, library, 3, end=end)
    assert (printed, fetched < 1) == (["103 False"], True)
    printed, fetched = peek(software, library, 3, 17, end=end)
    assert (printed, fetched < 8) == (["103 True", "117 False"], True)
    assert peek(software, library, 17, end=end)[0] == ["117 True"]
    assert peek(software, library, 3, 17, end=end)[0] == ["103 True", "117 True"]


def test_a_job_that_keeps_its_files_fetches_all_of_the_code_once(software):
    library = large(software, "lib/liblarge.so", "top", 1)
    software.seal()
    printed, fetched = peek(software, library, 3, 17, options=["--keep"])
    assert (printed, fetched > 24) == (["103 True", "117 True"], True)
    shutil.rmtree(software.root.with_name("packs"))
    assert peek(software, library, 20, options=["--keep"]) == (
        ["120 True"],
        pytest.approx(0, abs=1),
    )


def test_a_job_of_many_nodes_fetches_all_of_the_code_once(software, tmp_path):
    library = large(software, "lib/liblarge.so", "top", 1)
    software.seal()
    job = ["stoker", "run", f"--cache={software.root}", f"--stats={tmp_path}/stats", "--", "srun"]
    done = on_cluster(9, "salloc", "--nodes=9", *job, *python(PEEK, library, 17), cwd=tmp_path)
    assert done.stdout == "117 True\n" * 9
    nodes = json.loads((tmp_path / "stats").read_text())["nodes"]
    assert 24 < sum(node["shared_bytes"] for node in nodes) / MIB < 26


def test_what_a_job_does_to_the_links_in_its_local_folder_spares_the_real_file(software):
    library = large(software, "lib/liblarge.so.1", "top", 1)
    (link := library.with_suffix("")).symlink_to(library.name)
    software.seal()
    before = trees.snapshot(software.root)
    end = f"""import contextlib, pathlib
for path in pathlib.Path("{software.root.with_name("local")}").rglob("liblarge.*"):
    path.chmod(0o777), os.utime(path, (1, 1)), os.truncate(path, 0)
    with contextlib.suppress(PermissionError): path.write_bytes(b"")
    print("changed")"""
    assert peek(software, link, 3, end=end)[0] == ["103 False", "changed", "changed"]
    assert trees.snapshot(software.root) == before


def test_the_closing_line_says_that_it_does_not_count_the_real_file(software):
    library = large(software, "lib/liblarge.so", "top", 1)
    software.seal()
    assert "real files of large libraries" in software.run(*python(PEEK, library)).stderr


@pytest.mark.long
def test_a_process_that_is_killed_has_been_watched(software):
    library = large(software, "lib/liblarge.so", "top", 1)
    software.seal()
    peek(software, library, 5, end="import time; time.sleep(12); os.abort()", status=134)
    assert peek(software, library, 5, 20)[0] == ["105 True", "120 False"]


def test_a_library_that_is_rebuilt_between_jobs_forgets_its_record(software):
    library = large(software, "lib/liblarge.so", "top", 1)
    software.seal()
    peek(software, library, 3)
    large(software, library, "top", 1, fill=50)
    time.sleep(0.03)
    assert peek(software, library, 17)[0] == ["67 False"]
    assert peek(software, library, 3, 17)[0] == ["53 False", "67 True"]


def test_a_library_that_is_replaced_from_outside_never_gets_the_old_ones_parts(software, tmp_path):
    library = large(software, "lib/liblarge.so", "top", 1)
    new = large(software, tmp_path / "new.so", "top", 1, fill=50)
    software.seal()
    peeking = quoted(*python(PEEK, library, 3))
    run("mkfifo", go := tmp_path / "go", done := tmp_path / "done")
    outside = quoted("sh", "-c", f"cat {go}; mv {new} {library}; echo >{done}")
    job = f"{peeking}; : >{go}; cat {done} >/dev/null; {peeking}"
    command = ["stoker", "run", f"--cache={software.root}", f"--local={tmp_path}/local", "--keep"]
    printed = run("sh", "-ec", f"{outside} & {quoted(*command, 'sh', '-ec', job)}").stdout
    assert printed == "103 True\n53 False\n"


@pytest.mark.parametrize("depth", [1, 6])
def test_the_loader_reads_its_tables_from_the_node(software, depth):
    """The resolver of an indirect function runs while its library is relocated."""
    source = software.script(
        "resolver.c",
        """#include <fcntl.h>
#include <string.h>
#include <unistd.h>
static char maps[1 << 20];
static int yes(void) { return 7; }
static int no(void) { return 0; }
static int (*resolve(void))(void) {
    int file = open("/proc/self/maps", O_RDONLY);
    for (long at = 0, got = 1; got > 0; at += got) got = read(file, maps + at, 4096);
    close(file);
    return strstr(maps, ".overlay") ? yes : no;
}
static int answer(void) __attribute__((ifunc("resolve")));
int level0(void) { return answer(); }""",
    )
    below = large(software, "lib/liblevel0.so", "unused", 0, source, "-fno-plt")
    for level in range(1, depth + 1):
        name, flags = "top" if level == depth else f"level{level}", [f"-L{below.parent}", *ORIGIN]
        flags += [f"-l:{below.name}", "-Wl,--allow-shlib-undefined"]
        below = software.library(f"lib/lib{name}.so", name, 1, *flags, calls=below.stem[3:])
    program = software.program("bin/program")
    software.seal()
    assert software.run(program, below, below, options=["--keep"]).stdout == f"7{'1' * depth}\n" * 2


@pytest.mark.parametrize("seed", range(6))
def test_of_two_definitions_the_same_one_wins_as_without_stoker(software, seed):
    rng, libraries = random.Random(seed), []
    for digit in range(1, 6):
        needed = [f"-l:{it.name}" for it in rng.sample(libraries, min(len(libraries), 2))]
        flags = ["-Wl,--no-as-needed", f"-L{software.root}/lib", *needed, *ORIGIN]
        name = (
            "top" if digit == 5 else rng.choice(["twice", "twice", "other"]) if needed else "twice"
        )
        arguments = (f"lib/lib{digit}.so", name, digit, *flags)
        build = (
            (lambda *it, **more: large(software, *it, **more)) if digit % 2 else software.library
        )
        libraries.append(build(*arguments, calls="twice" if digit == 5 else None))
    program = software.program("bin/program", "-Wl,-rpath,$ORIGIN/../lib")
    software.seal()
    script = f"{program} {libraries[-1]} {libraries[-1]}; {program} lib5.so lib5.so"
    assert (
        software.run("sh", "-ec", script, options=["--keep"]).stdout
        == run("sh", "-ec", script).stdout
    )


def test_a_library_is_loaded_once_however_it_is_reached(software):
    counter = software.script("count.c", "static int calls; int count(void) { return ++calls; }")
    library = large(software, "lib/liblarge.so.1.0", "top", 1, counter)
    (link := library.with_name("liblarge.so")).symlink_to(library.name)
    linked = software.program("bin/linked", "-DLINKED", library)
    software.seal()
    code = """import ctypes, os, sys
for path in sys.argv[2:]: print(ctypes.CDLL(path).count(), os.popen(sys.argv[1]).read().strip())"""
    paths = [link, library, f"{library.parent}/../lib/{link.name}"]
    for _ in range(2):
        assert software.run(*python(code, linked, *paths)).stdout == "1 1\n2 1\n3 1\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the code is for x86")
def test_code_that_the_loader_rewrites_is_left_alone(software):
    rewritten = software.script(
        "rewritten.c",
        """int value = 9;
int bottom(void) { int *at; __asm__("movabs $value, %0" : "=r"(at)); return *at; }""",
    )
    top = large(software, "lib/libtop.so", "top", 1, rewritten, "-Wl,-z,notext", calls="bottom")
    software.seal()
    code = PEEK + "print(library.top())"
    assert software.run(*python(code, top, 3), options=["--keep"]).stdout == "103 False\n91\n"
