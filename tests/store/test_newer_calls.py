"""The calls that glibc has added since 2.28 give what they give in the real folder."""

import ctypes
import os
import shutil

import pytest
import trees
from running import python, run, stoker

# With an older glibc they exist only under Stoker, where programs that look for them find them.
GLIBC_HAS_THEM = hasattr(ctypes.CDLL(None), "_Fork")

# Each program starts in `other`, which has files of the same names as `data/below`.
SPAWNER = """import ctypes, errno, os, sys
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
    print(errno.errorcode[error] if error else os.wait()[1], flush=True)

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
SPAWNED = "below\n0\n{top}/below\n0\nbelow\n0\nbelow\n0\n" * 3 + "ENOENT\n" * 4 + "ENOTDIR\n" * 4
FORKER = """import ctypes, os, sys
fd = os.open(f"{sys.argv[1]}/below/name", os.O_RDONLY)
ctypes.PyDLL(None)._Fork() or os._exit(len(os.read(fd, 2)))
print(os.wait()[1] >> 8, os.read(fd, 9))"""


@pytest.mark.parametrize("way", ["snapshot", "checked", "cached"])
@pytest.mark.parametrize(
    ("code", "output"), [(SPAWNER, SPAWNED), (FORKER, "2 b'low\\n'\n")], ids=["spawn", "_Fork"]
)
def test_a_child_starts_as_it_would_in_the_real_folder(tmp_path, way, code, output):
    top = trees.write(tmp_path / "data", {"below/name": b"below\n", "other/name": b"other\n"})
    shutil.copy(shutil.which("cat"), top / "below/tool")
    shutil.copy(shutil.which("echo"), top / "other/tool")
    real = output.format(top=top)
    assert not GLIBC_HAS_THEM or run(*python(code, top)).stdout == real
    option = f"--cache={top}" if way == "cached" else f"--mount={tmp_path / 'pack'}"
    if way != "cached":
        stoker("pack", top, "-o", tmp_path / "pack")
    if way == "snapshot":
        shutil.rmtree(top)
    local = tmp_path / "local"
    assert stoker("run", option, f"--local={local}", *python(code, top)).stdout == real
    assert not os.path.lexists(local)
