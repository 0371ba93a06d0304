"""The calls that glibc has added since 2.28 give what they give in the real folder."""

import ctypes
import os
import shutil

import pytest
import trees
from running import python, run, stoker

pytestmark = pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "_Fork"), reason="glibc is old")

# Each program starts in `other`, which has files of the same names as `data/below`.
SPAWNER = """import ctypes, os, sys
libc, top = ctypes.CDLL(None), sys.argv[1]
os.chdir(f"{top}/other")

def spawn(steps, *argv):
    actions, child = ctypes.create_string_buffer(80), ctypes.c_int()
    libc.posix_spawn_file_actions_init(actions)
    error = 0
    for name, *given in steps:
        given = [os.fsencode(it) if isinstance(it, str) else it for it in given]
        error = error or getattr(libc, f"posix_spawn_file_actions_add{name}")(actions, *given)
    words = (ctypes.c_char_p * (len(argv) + 1))(*map(os.fsencode, argv), None)
    variables = ctypes.c_void_p.in_dll(libc, "environ")
    error = error or libc.posix_spawnp(ctypes.byref(child), words[0], actions, None, words, variables)
    libc.posix_spawn_file_actions_destroy(actions)
    print(argv, error or os.wait()[1], flush=True)

for steps in (
    [("chdir_np", f"{top}/below")],
    [("chdir_np", ".."), ("chdir_np", "below")],
    [("fchdir_np", os.open("../below", os.O_RDONLY))],
    [("chdir_np", "../absent")],
    [("chdir_np", "name")],
):
    spawn(steps, "cat", "name")
    spawn(steps, "pwd", "-P")
    spawn(steps, "./tool", "name")
    spawn([*steps, ("open", 0, "name", os.O_RDONLY, 0)], "cat")
"""
FORKER = """import ctypes, os, sys
fd = os.open(f"{sys.argv[1]}/below/name", os.O_RDONLY)
ctypes.PyDLL(None)._Fork() or os._exit(len(os.read(fd, 2)))
print(os.wait()[1] >> 8, os.read(fd, 9))"""


@pytest.mark.parametrize("way", ["snapshot", "checked", "cached"])
@pytest.mark.parametrize(
    ("code", "sign"), [(SPAWNER, "below\n('./tool'"), (FORKER, "2 b'low")], ids=["spawn", "_Fork"]
)
def test_a_child_starts_as_it_would_in_the_real_folder(tmp_path, way, code, sign):
    top = trees.write(tmp_path / "data", {"below/name": b"below\n", "other/name": b"other\n"})
    shutil.copy(shutil.which("cat"), top / "below/tool")
    shutil.copy(shutil.which("echo"), top / "other/tool")
    real = run(*python(code, top)).stdout
    assert sign in real
    option = f"--cache={top}" if way == "cached" else f"--mount={tmp_path / 'pack'}"
    if way != "cached":
        stoker("pack", top, "-o", tmp_path / "pack")
    if way == "snapshot":
        shutil.rmtree(top)
    local = tmp_path / "local"
    assert stoker("run", option, f"--local={local}", *python(code, top)).stdout == real
    assert not os.path.lexists(local)
