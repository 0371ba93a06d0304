"""Readers that go past libc get the right bytes, from a cache and from either kind of mount."""

import json

import pytest
from running import run, stoker

ENGINES = ["psync", "libaio", "posixaio", "io_uring", "mmap"]


def fio(folder, engine, *options):
    """Files of both kinds of size, whose blocks hold their own offsets and checksums."""
    common = [f"--directory={folder}", f"--ioengine={engine}", "--verify=crc32c", "--bs=16k"]
    common += ["--iodepth=4", "--verify_state_save=0", "--output-format=json", *options]
    return [
        "fio",
        *common,
        "--name=small",
        "--size=256k",
        "--nrfiles=4",
        "--name=large",
        "--size=6m",
    ]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fio") / "data"
    folder.mkdir()
    run(*fio(folder, "psync", "--rw=write", "--do_verify=0"))
    stoker("pack", folder, "-o", folder.with_suffix(".pack"))
    return folder


@pytest.mark.parametrize("way", ["cache", "checked", "snapshot"])
@pytest.mark.parametrize("direct", [0, 1])
@pytest.mark.parametrize("engine", ENGINES)
def test_fio_verifies_every_block(written, tmp_path, engine, direct, way):
    reader = fio(written, engine, "--rw=read", "--readonly", f"--direct={direct}")
    if (plain := run(*reader, status=None)).returncode:
        pytest.skip(f"fio fails so without Stoker: {plain.stderr}")
    mount = f"--mount={written.with_suffix('.pack')}"
    options = {
        "cache": [f"--cache={written}"],
        "checked": [mount],
        "snapshot": [mount, "--snapshot"],
    }
    done = stoker("run", *options[way], f"--local={tmp_path}", "--", *reader)
    jobs = json.loads(done.stdout[done.stdout.index("{") :])["jobs"]
    assert [(job["error"], job["read"]["io_kbytes"]) for job in jobs] == [(0, 256), (0, 6144)]
