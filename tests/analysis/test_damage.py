"""A log with any byte changed is refused by name, or gives the totals that it gave before."""

import gzip
import os
import random
import sys

import pytest
from darshan_logs import HEADER_BYTES, MAP_AT, REGIONS, rebuilt
from running import stoker

from stoker.analysis.darshan import job, summary
from stoker.errors import StokerError

ODD_NAME = os.fsdecode(b"caf\xe9 \n.bin")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    (folder / "data").mkdir()
    (folder / "data" / ODD_NAME).write_bytes(bytes(3000))
    code = "import sys; open(sys.argv[1], 'rb').read()"
    words = [sys.executable, "-ISc", code, folder / "data" / ODD_NAME]
    stoker("profile", "--trace", "--out", folder / "out", "--", *words)
    (log,) = folder.glob("out/*.darshan")
    return log


def totals(path, under=None):
    found = summary.summarize(job.load([path]).under(under))
    return {key: found["posix"][key] for key in ("files", "reads", "bytes_read")}


def test_a_name_that_is_not_utf8_is_found_by_any_path_to_it(recorded, tmp_path):
    (tmp_path / "link").symlink_to(recorded.parents[1] / "data")
    for prefix in (tmp_path / "link", f"{tmp_path}/link/", tmp_path / "link" / ODD_NAME):
        assert totals(recorded, prefix) == {"files": 1, "reads": 2, "bytes_read": 3000}


def test_changed_and_missing_bytes(recorded, tmp_path):
    log, rng, whole, path = (
        recorded.read_bytes(),
        random.Random(0),
        totals(recorded),
        tmp_path / "x",
    )
    in_header = [*range(0, 80, 4), MAP_AT + 16 * REGIONS + 4]
    refused = 0
    for at in [*in_header, *rng.sample(range(HEADER_BYTES, len(log)), 10)]:
        flipped = bytes([log[at] ^ 1 << rng.randrange(8)])
        for damaged in (log[:at] + flipped + log[at + 1 :], log[:at]):
            path.write_bytes(damaged)
            try:
                assert totals(path) == whole, at
            except StokerError as error:
                assert str(error).startswith(f"{path} ")
                refused += 1
    assert refused > 50


@pytest.mark.parametrize("region", [0, 1, 3, 12], ids=["job", "names", "POSIX", "DXT"])
def test_a_region_that_was_cut_before_it_was_compressed(recorded, tmp_path, region):
    def cut(number, plain):
        return plain if number != region else plain[:-5] if number else plain[:500]

    (tmp_path / "cut.darshan").write_bytes(rebuilt(recorded.read_bytes(), cut))
    with pytest.raises(StokerError, match=r"cut\.darshan is damaged"):
        totals(tmp_path)


def test_a_newer_trace_is_left_out_and_newer_counters_are_refused(recorded, tmp_path):
    log, versions_at = bytearray(recorded.read_bytes()), MAP_AT + 16 * REGIONS
    log[versions_at + 4 * 10] += 1
    (tmp_path / "new.darshan").write_bytes(log)
    assert totals(tmp_path) == totals(recorded)
    assert "the trace has a newer format" in job.load([tmp_path]).notices[0]
    log[versions_at + 4] += 1
    (tmp_path / "new.darshan").write_bytes(log)
    with pytest.raises(StokerError, match="newer format of Darshan's"):
        totals(tmp_path)


def test_other_compressions_read_alike_and_twins_count_once(recorded, tmp_path):
    (tmp_path / "a.darshan").write_bytes(rebuilt(recorded.read_bytes(), lambda _, same: same, 1))
    (tmp_path / "a.darshan.gz").write_bytes(gzip.compress(recorded.read_bytes()))
    (tmp_path / "._a.darshan").write_text("left by macOS")
    for place in (tmp_path, tmp_path / "a.darshan.gz"):
        assert totals(place) == totals(recorded)


def test_places_without_a_readable_log(tmp_path):
    with pytest.raises(StokerError, match="holds no Darshan log"):
        totals(tmp_path)
    with pytest.raises(StokerError, match="gone does not exist"):
        totals(tmp_path / "gone")
    (tmp_path / "one.darshan_partial").touch()
    with pytest.raises(StokerError, match=r"one\.darshan_partial: cut short"):
        totals(tmp_path)
    os.mkfifo(tmp_path / "pipe.darshan")
    with pytest.raises(StokerError, match="not a regular file"):
        totals(tmp_path)
