"""Packed programs and scripts start as real ones do."""

import json
import shutil
import sys

import pytest
from running import in_mount_namespace, python, run, stoker_json

WAYS = """
import ctypes, errno, os, subprocess, sys
libc = ctypes.CDLL(None, use_errno=True)

def by_libc(function, *arguments):
    function(*arguments)
    raise OSError(ctypes.get_errno(), "")

def array(words):
    return (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words), None)

def waited(child):
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

def by_pidfd(function, program, argv):
    child = ctypes.c_int()
    if error := function(ctypes.byref(child), program.encode(), None, None, array(argv), array([])):
        raise OSError(error, "")
    waited(libc.pidfd_getpid(child))

folder = sys.argv[1]
os.environ["PATH"] = f"{folder}/absent:{folder}:/usr/bin:/bin"
for name in sys.argv[2:]:
    path, argv = f"{folder}/{name}", ["echo", "a b"]
    at = os.open(folder, os.O_RDONLY)
    ways = {
        "execv": lambda: os.execv(path, argv),
        "execvp": lambda: by_libc(libc.execvp, name.encode(), array(argv)),
        "execveat": lambda: by_libc(libc.execveat, at, name.encode(), array(argv), array([]), 0),
        "spawn": lambda: waited(os.posix_spawn(path, argv, {})),
        "spawnp": lambda: waited(os.posix_spawnp(name, argv, os.environ)),
        "vfork": lambda: os._exit(subprocess.call(argv, executable=name)),
        "shell": lambda: os._exit(os.system(f"{name} 'a b' 2>/dev/null") >> 8),
        "relative": lambda: (os.chdir(folder), os.execv(f"./{name}", argv)),
        "fexecve": lambda: os.execve(os.open(path, os.O_RDONLY), argv, {}),
    }
    if hasattr(libc, "pidfd_getpid"):
        ways["pidfd"] = lambda: by_pidfd(libc.pidfd_spawn, path, argv)
        ways["pidfdp"] = lambda: by_pidfd(libc.pidfd_spawnp, name, argv)
    # The kernel names a script by its descriptor, which the interpreter then cannot open.
    for way in ways if name.startswith("elf") else ways.keys() - {"fexecve", "execveat"}:
        if way == "execveat" and not hasattr(libc, way):
            continue
        read, write = os.pipe()
        if not os.fork():
            os.dup2(write, 1)
            try:
                ways[way]()
            except OSError as error:
                os.write(1, errno.errorcode[error.errno].encode())
                os._exit(0)
        os.close(write)
        print(name, way, os.wait()[1], os.read(read, 1000))
"""


@pytest.fixture
def echo(software):
    (software.root / "bin").mkdir(parents=True)
    return shutil.copy(shutil.which("echo"), software.root / "bin/elf")


@pytest.mark.usefixtures("_or_cached")
def test_every_way_to_start_every_kind_of_file_ends_as_for_real_files(software, echo):
    folder = echo.parent
    (folder / "elf-link").symlink_to("elf")
    (folder / "elf-absolute-link").symlink_to(echo)
    (folder / "dangling").symlink_to("nowhere")
    (folder / "folder").mkdir()
    scripts = {
        "system-script": '#!/bin/sh\necho "$0" "$@"',
        "packed-script": f"#! {echo}  one  argument \n",
        "nested-script": f"#!{folder}/packed-script\n",
        "env-script": "#!/usr/bin/env elf\n",
        "orphan-script": f"#!{folder}/nowhere\n",
        "looping-script": f"#!{folder}/looping-script\n",
        "no-first-line": 'echo "$@"\n',
        "empty": "",
    }
    for name, text in scripts.items():
        software.script(folder / name, text)
    software.script(folder / "forbidden", "#!/bin/sh\n", mode=0o644)
    client = python(WAYS, folder, "absent", *sorted(path.name for path in folder.iterdir()))
    expected = sorted(run(*client).stdout.splitlines())
    assert "elf-link spawnp 0 b'a b\\n'" in expected
    software.seal()
    assert sorted(software.run(*client).stdout.splitlines()) == expected


@pytest.mark.usefixtures("_or_cached")
def test_the_command_itself_may_be_packed(software, echo):
    software.seal()
    assert software.run(echo, "by path").stdout == "by path\n"
    search = {"PATH": f"{echo.parent}:{sys.prefix}/bin"}
    assert software.run("elf", "--", "by name", env=search).stdout == "-- by name\n"
    assert "cannot run" in software.run(echo.with_name("absent"), status=127).stderr
    assert "cannot run" in software.run(echo.parent, status=126).stderr


@pytest.mark.usefixtures("_or_cached")
def test_a_real_script_or_link_may_lead_to_a_packed_program(software, echo, tmp_path):
    script = software.script(tmp_path / "script", f"#!{echo} said\n")
    (tmp_path / "link").symlink_to(echo)
    software.seal()
    done = software.run("sh", "-c", "./script 1; ./link 2", cwd=tmp_path)
    assert done.stdout == f"said ./{script.name} 1\n2\n"


def test_only_a_snapshot_runs_the_program_as_it_was_packed(software, echo):
    script = software.script("bin/tool", "#!/bin/sh\necho packed")
    software.seal(delete=False)
    script.write_text("#!/bin/sh\necho edited")
    software.script("bin/added", "#!/bin/sh\necho added")
    search = f"PATH={echo.parent}:$PATH; env tool; env added || echo $?"
    assert software.run("sh", "-c", search, options=["--snapshot"]).stdout == "packed\n127\n"
    assert software.run("sh", "-c", search).stdout == "edited\nadded\n"


@pytest.mark.usefixtures("_or_cached")
def test_a_program_sees_its_own_path_and_the_files_beside_its_copy(software, echo):
    shell = shutil.copy(shutil.which("bash"), echo.with_name("bash"))
    readlink = shutil.copy(shutil.which("readlink"), echo.with_name("readlink"))
    software.script("share/data", "beside\n", mode=0o644)
    software.seal()
    script = f"""{readlink} /proc/self/exe
        copy=$(grep -m1 -o '/.*/bash$' /proc/$$/maps); test "$copy" != "$0"
        cat "${{copy%/*}}/../share/data" """
    done = software.run(shell, "-ec", script + '; test "$copy" -ef "$0"' * (not software.is_cached))
    assert done.stdout.splitlines() == [str(readlink), "beside"]


def test_without_a_place_for_programs_the_original_runs_or_the_cause_is_named(software, echo):
    software.seal(delete=False)
    (local := software.root.with_name("noexec")).mkdir()
    script = 'mount -t tmpfs -o noexec none "$1"; shift; exec "$@"'
    command = ["stoker", "run", f"--mount={software.pack}", f"--local={local}", echo, "ran"]
    assert run(*in_mount_namespace(script, local, *command)).stdout == "ran\n"
    echo.unlink()
    said = run(*in_mount_namespace(script, local, *command), status=126).stderr
    assert f"{local} is mounted noexec" in said
    assert "Give --local a folder that has room and allows programs" in said


@pytest.mark.usefixtures("_or_cached")
def test_many_processes_may_start_one_program_at_once(software, echo):
    software.seal()
    done = software.run("sh", "-c", f"for n in $(seq 40); do {echo} $n & done; wait")
    assert sorted(map(int, done.stdout.split())) == list(range(1, 41))
    assert not software.root.with_name("local").exists()


def test_a_kept_program_is_not_read_from_the_shared_pack_again(software, echo, tmp_path):
    software.seal()

    def shared_bytes():
        options = ["--keep", f"--stats={tmp_path / 'stats'}"]
        assert software.run(echo, "ran", options=options).stdout == "ran\n"
        return json.loads((tmp_path / "stats").read_text())["nodes"][0]["shared_bytes"]

    first = shared_bytes()
    assert shared_bytes() == (software.pack / "index").stat().st_size < first


def test_a_descriptor_of_a_cached_program_is_run_as_the_real_one(software, echo, tmp_path):
    (data := tmp_path / "data").mkdir()
    cached = shutil.copy(echo, data)
    software.seal()
    code = """import os, sys
fd = os.open(sys.argv[1], os.O_RDONLY)
os.read(fd, 4)
os.execve(fd, ["echo", "ran"], os.environ)"""
    assert software.run(*python(code, cached), options=[f"--cache={data}"]).stdout == "ran\n"


def test_the_recorder_sees_the_reads_of_a_packed_program(software, echo, tmp_path):
    head = shutil.copy(shutil.which("head"), echo.parent)
    data = software.script("share/data", "packed\n", mode=0o644)
    software.seal()
    done = software.run("stoker", "profile", f"--out={tmp_path / 'out'}", "--", head, data)
    found = stoker_json("parse", "darshan", tmp_path / "out", "--under", data.parent)
    assert (done.stdout, found["posix"]["bytes_read"]) == ("packed\n", 7)


@pytest.mark.usefixtures("_or_cached")
@pytest.mark.parametrize("emptying", ['rm -r "$0"/*', 'find "$0" -mindepth 1 -delete'])
def test_a_job_that_empties_its_local_folder_removes_nothing_else(software, echo, emptying):
    data, local = software.script("share/data", "kept\n"), software.root.with_name("local")
    software.seal(delete=False)
    script = f'{echo} ran; ! find "$0" | grep share; du -s "$0" >&2; {emptying}; cat {data}'
    assert software.run("sh", "-ec", script, local).stdout == "ran\nkept\n"
    assert data.exists() and echo.exists()
