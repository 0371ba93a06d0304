"""Reads through a mapping: which files, how large, and their page faults."""

import random

import pytest
from running import python, stoker, stoker_json

from stoker.analysis.advice import ranking
from stoker.analysis.advice.training import Training

# The parent maps the file, and only a forked worker reads it, with no call at all. Time is sampled,
# so a second argument has it evict and read the file again for that many seconds.
WORKER = """
import mmap, os, sys, time
with open(sys.argv[1], "rb") as file:
    tokens = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
tokens.madvise(mmap.MADV_RANDOM)
if not os.fork():
    import resource
    before, start = resource.getrusage(0), time.time()
    for at in range(0, len(tokens), 4096):
        tokens[at]
    while time.time() - start < float((*sys.argv, 0)[2]):
        tokens.madvise(mmap.MADV_DONTNEED)
        os.posix_fadvise(os.open(sys.argv[1], os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
        tokens[::4096]
    after = resource.getrusage(0)
    print(after.ru_majflt - before.ru_majflt, time.time() - start, flush=True)
    time.sleep(0.5)
    os._exit(0)
os.wait()
"""


@pytest.fixture
def tokens(tmp_path):
    path = tmp_path / "tokens.bin"
    path.write_bytes(random.Random(0).randbytes(1 << 20) * 80)
    return path


def test_a_workers_faults_on_an_inherited_mapping_are_counted(tmp_path, tokens):
    stoker("evict", tokens)
    faults, seconds = stoker(
        "profile", "--out", tmp_path / "out", *python(WORKER, tokens, 3)
    ).stdout.split()
    if int(faults) < 1000:
        pytest.skip("this file system keeps its files in memory")
    advice = stoker_json("advise", tmp_path / "out")
    (found,) = advice["mapped_files"]
    assert (found["path"], found["size_bytes"]) == (str(tokens), 80 << 20)
    assert found["major_faults"] == pytest.approx(int(faults), rel=0.02)
    assert 0 < found["fault_s"] < float(seconds) + 0.3
    assert "major page faults" in str(advice["notes"] + advice["findings"])


def test_a_warm_mapping_is_a_note_and_plain_reads_are_none(tmp_path, tokens, monkeypatch):
    monkeypatch.setattr(Training, "mount_of", lambda *_: ("/", "lustre"))
    stoker("profile", "--out", tmp_path / "mapped", *python(WORKER, tokens))
    advice = ranking.advise([tmp_path / "mapped"])
    assert not advice.findings and "mapped 1 file of 83.9 MB" in advice.notes[0]
    stoker("profile", "--out", tmp_path / "plain", "head", "-c9", tokens)
    advice = ranking.advise([tmp_path / "plain"])
    assert not advice.mapped_files and "map" not in str([advice.notes, advice.unseen])


def test_files_that_are_opened_and_never_read_are_admitted(tmp_path):
    for number in range(30):
        (tmp_path / f"{number}.bin").write_text("x")
    code = "import sys; [open(path).close() for path in sys.argv[1:]]"
    stoker("profile", "--out", tmp_path / "out", *python(code, *tmp_path.glob("*.bin")))
    assert "30 files" in stoker_json("advise", tmp_path / "out")["unseen"][-1]
