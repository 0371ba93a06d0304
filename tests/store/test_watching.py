"""`stoker status` and the debug log, on one machine."""

import json
import os
import time

import pytest
from running import MOUNT, python, stoker

# It becomes another user, and prints what each leader of the first one tells it.
STRANGER = """import os, socket
names = {line.split()[-1] for line in open("/proc/net/unix") if "@stoker-leader/0/77/" in line}
os.setuid(65534)
for name in names:
    with socket.socket(socket.AF_UNIX) as link:
        link.connect("\\0" + name[1:])
        print(link.recv(1000))"""
JOB = {"SLURM_JOB_ID": "77"}


def test_it_counts_what_was_served_and_what_is_still_to_drain(dataset, tmp_path):
    code = """import os, subprocess
open("data/train/large.bin", "rb").read()
with open("data/fresh", "wb") as file:
    file.write(bytes(300_000))
open("data/fresh", "rb").read()
os.makedirs("out", exist_ok=True)
with open("out/checkpoint", "wb") as file:
    file.write(bytes(5_000_000))
    file.flush()
    subprocess.run(["stoker", "status", "--json"], check=True)"""
    options = ["--cache=data", "--buffer=out", "--local=local", "--"]
    said = stoker("run", *options, *python(code), cwd=tmp_path, env={"SLURM_JOB_ID": os.getpid()})
    (run,) = json.loads(said.stdout)["runs"]
    assert (run["served_bytes"], run["served_share"]) == (700_000, 0.7)
    assert (run["shared_bytes"], run["backlog_bytes"]) == (700_000, 5_000_000)


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can become another user.")
def test_another_user_gets_nothing(pack):
    said = stoker("run", f"--mount={pack}:{MOUNT}", "--", *python(STRANGER), env=JOB)
    assert said.stdout == "b''\n"


def test_each_switch_is_logged_and_counted_and_only_on_request(dataset, tmp_path):
    (dataset / "large").write_bytes(os.urandom(30 << 20))
    time.sleep(0.05)
    code = "import mmap; file = open('data/large'); mmap.mmap(file.fileno(), 0, prot=1)"
    words = [
        "run",
        "--cache=data",
        "--local=local",
        "--capacity=20M",
        "--stats=stats",
        *python(code),
    ]
    said = stoker(*words, cwd=tmp_path, env={"STOKER_LOG": "debug"}).stderr
    (node,) = json.loads((tmp_path / "stats").read_text())["nodes"]
    assert node["switches"] == {"mapped_shared": 1}
    assert f"mapped_shared: {dataset}/large (31.46 MB) does not fit" in said
    assert "stoker: debug: leader on" in said and "the room is 20.97 MB" in said
    assert "debug" not in stoker(*words, cwd=tmp_path).stderr
