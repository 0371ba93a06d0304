"""Mapped files are shared between processes, wherever they come from."""

import json
import random
import zlib

import pytest
import trees
from running import MOUNT, python, stoker

# Prints the checksum of the file, and the files behind each of two processes' mappings of it.
MAP_TWICE = """import json, mmap, os, sys, zlib
def backing():
    before = set(open("/proc/self/maps"))
    with open(sys.argv[1], "rb") as file:
        view = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    new = [line.split(maxsplit=5) for line in set(open("/proc/self/maps")) - before]
    files = {(row[4], row[5].strip()) for row in new if len(row) == 6 and row[5].startswith("/")}
    os.write(1, json.dumps([zlib.crc32(view), sorted(files)]).encode() + b"\\n")
open(sys.argv[1], "rb").read()
if os.fork():
    os.wait()
backing()"""


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    """A folder with the same compressible tokens in a raw pack and in a compressed one."""
    folder = tmp_path_factory.mktemp("tokens")
    contents = bytes(random.Random(0).choices(range(8), k=100_003)) * 50
    trees.write(folder / "data", {"tokens": contents})
    for codec in ("none", "zstd"):
        stoker("pack", folder / "data", "-o", folder / codec, "--codec", codec)
    return folder, zlib.crc32(contents)


def map_twice(tokens, codec, *options):
    folder, checksum = tokens
    mount, command = f"--mount={folder / codec}:{MOUNT}", python(MAP_TWICE, f"{MOUNT}/tokens")
    done = stoker("run", mount, *options, "--", *command)
    (first_sum, first), (second_sum, second) = map(json.loads, done.stdout.splitlines())
    assert first_sum == second_sum == checksum
    return first, second, done.stderr


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_processes_map_the_same_pages(tokens, staging, codec):
    first, second, said = map_twice(tokens, codec, *staging)
    assert first == second != []
    assert not any("memfd" in path for _, path in first)
    assert ("mapping the shared pack" in said) == (codec == "none" and not staging)


def test_a_raw_file_that_does_not_fit_is_mapped_on_the_shared_pack(tokens, tmp_path):
    first, second, said = map_twice(tokens, "none", f"--local={tmp_path}", "--capacity=1M")
    assert first == second
    assert any(path.startswith(str(tokens[0] / "none")) for _, path in first)
    assert "does not fit on this node" in said


def test_a_compressed_file_that_does_not_fit_is_copied_and_the_repack_is_named(tokens, tmp_path):
    *_, said = map_twice(tokens, "zstd", f"--local={tmp_path}", "--capacity=1M")
    assert "stoker pack --rebuild --codec none" in said
