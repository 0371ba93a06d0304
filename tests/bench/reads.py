"""Whole-file reads from C, with readbench."""

import contextlib
import functools
import json
import os
import subprocess
import time

from harness import (
    CLIENTS,
    MOUNT,
    PEERS,
    ROUNDS,
    SIZES,
    column,
    interleave,
    run,
    run_json,
)

STEADY = {"1 KB": 7, "12 KB": 3, "112 KB": 2.5, "2 MB": 1}
FIRST_PASS = {"1 KB": 5, "12 KB": 2, "112 KB": 1.3, "2 MB": 0.6}
OVER_SQUASHFUSE = {"1 KB": 25, "112 KB": 5}
OF_COPY_LIMIT = {"1 KB": 0.6}
SECONDS = 0.5
HUGE_PAGE_BYTES = 2 << 20


def warm(bench):
    """the staged store against plain local files and squashfuse_ll"""
    for size in SIZES:
        data = bench.dataset(size)
        with contextlib.ExitStack() as mounts:
            peers = {"plain": data.folder}
            if size in OVER_SQUASHFUSE:
                peers["squash"] = mounts.enter_context(squashfuse(data))
            got = compare(bench, data, data.pack(), peers)
        report(bench, f"{size}, steady", got, "plain", "steady", STEADY[size])
        report(bench, f"{size}, first pass", got, "plain", "first", FIRST_PASS[size])
        if size in OVER_SQUASHFUSE:
            report(bench, f"{size}, squashfuse_ll", got, "squash", "steady", OVER_SQUASHFUSE[size])
    text = bench.dataset("1 KB", compressible=True)
    got = compare(bench, text, text.pack("lz4"), {"plain": text.folder})
    info = run_json("stoker", "info", "--json", text.pack("lz4"))
    shrunk = info["bytes"] / (info["stored_bytes"] - info["index_bytes"])
    report(
        bench, f"1 KB, steady, lz4 on text that shrinks {shrunk:.1f}x", got, "plain", "steady", 2.5
    )


def limit(bench):
    """the staged store as a share of copylimit's rate: one hash look-up and one copy for each file"""
    copylimit = bench.compile(CLIENTS / "copylimit.c")
    for size, (file_bytes, _) in SIZES.items():
        data = bench.dataset(size)
        blob = concatenate(data)
        contenders = {
            "limit": functools.partial(run_json, copylimit, blob, data.listing, file_bytes),
            "store": reader(bench, data, MOUNT, *bench.store(data.pack())),
        }
        got = interleave(contenders)
        rates = column(got["store"], "steady"), got["limit"]
        bench.ratio(f"{size}, steady", *rates, "files/s", least=OF_COPY_LIMIT.get(size))
        blob.unlink()


def cold(bench):
    """the first pass after an eviction that mincore confirmed"""
    stats = bench.folder / "stats.json"
    for size in SIZES:
        data = bench.dataset(size)

        def plain(data=data):
            assert run_json("stoker", "evict", "--all", "--json", data.folder)["cache"] == "cold"
            return run_json(bench.readbench, data.folder, data.listing, 0)

        def store(data=data):
            staged = bench.store(data.pack(), "--cold", f"--stats={stats}")
            result = run_json(*staged, bench.readbench, MOUNT, data.listing, 0)
            assert json.loads(stats.read_text())["cache"] == "cold"
            return result

        report(bench, size, interleave({"plain": plain, "store": store}), "plain", "first", 0.95)


def outside(bench):
    """the time that a program takes to read 1 KB files outside the mount, with the library and not"""
    data = bench.dataset("1 KB")
    client = [bench.compile(CLIENTS / "outside.c"), data.folder, data.listing]
    run(bench.readbench, data.folder, data.listing, 0)
    loaded = ["stoker", "run", f"--mount={data.pack()}:{MOUNT}", "--", *client]
    got = [run_json(*loaded) for _ in range(ROUNDS)]
    times = column(got, "with"), column(got, "without")
    bench.ratio("open, fstat, read and close", *times, "ns", most=1.03)


def reader(bench, data, root, *wrapper_argv):
    return lambda: run_json(*wrapper_argv, bench.readbench, root, data.listing, SECONDS)


def compare(bench, data, pack, peers):
    contenders = {name: reader(bench, data, root) for name, root in peers.items()}
    for warm_up in contenders.values():
        warm_up()
    got = interleave(contenders | {"store": reader(bench, data, MOUNT, *bench.store(pack))})
    check_same_contents(got)
    return got


def check_same_contents(got):
    assert len({result["checksum"] for results in got.values() for result in results}) == 1


def concatenate(data):
    """Write all files as one, in pieces that let the page cache map it with huge pages."""
    names = data.listing.read_text().splitlines()
    contents = memoryview(b"".join((data.folder / name).read_bytes() for name in names))
    blob = data.folder.with_suffix(".blob")
    with blob.open("wb") as out:
        for at in range(0, len(contents), HUGE_PAGE_BYTES):
            out.write(contents[at : at + HUGE_PAGE_BYTES])
        out.flush()
        os.fsync(out.fileno())
    return blob


def report(bench, label, got, peer, key, target):
    bench.ratio(label, column(got["store"], key), column(got[peer], key), "files/s", least=target)


@contextlib.contextmanager
def squashfuse(data):
    """Uncompressed, like the pack."""
    image, point = data.folder.with_suffix(".sqsh"), data.folder.with_suffix(".mount")
    run(
        PEERS / "mksquashfs",
        data.folder,
        image,
        "-no-duplicates",
        "-noI",
        "-noD",
        "-noF",
        "-noappend",
    )
    point.mkdir()
    with subprocess.Popen([PEERS / "squashfuse_ll", "-f", image, point]) as server:
        while not os.path.ismount(point):
            assert server.poll() is None, "squashfuse_ll needs /dev/fuse and fusermount3"
            time.sleep(0.05)
        try:
            yield point
        finally:
            server.terminate()
    image.unlink()


SECTIONS = [warm, limit, cold, outside]
