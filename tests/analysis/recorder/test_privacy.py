"""A profile is its owner's alone, and holds no secret of the command."""

import shutil
import sys
import zlib

import pytest
from profiles import sidecars
from running import REFERENCE, run, stoker, stoker_json

from stoker.analysis.darshan import job, summary, validation

SECRETS = ["--token", "swordfish-1", "--api-key=swordfish-2", "swordfish-3"]
ENVIRONMENT = {"HF_TOKEN": "swordfish-3"}
READ = "import pathlib, sys; [p.read_bytes() for p in pathlib.Path(sys.argv[1]).rglob('*.bin')]"


def holders(folder):
    """The files that hold a secret, also inside a compressed stream."""

    def streams(content):
        yield content
        for start in (n for n, byte in enumerate(content) if byte == 0x78):
            try:
                yield zlib.decompressobj().decompress(content[start:])
            except zlib.error:
                continue

    files = (path for path in folder.rglob("*") if path.is_file())
    return [f.name for f in files if any(b"swordfish" in part for part in streams(f.read_bytes()))]


@pytest.mark.parametrize("exists", [False, True], ids=["new folder", "open folder"])
def test_nobody_else_may_read_a_profile(tmp_path, images, exists):
    out = tmp_path / "out"
    if exists:
        out.mkdir()
        out.chmod(0o755)
    window = f"from stoker import profile; profile.start({str(out)!r}); {READ}; profile.stop()"
    stoker("profile", "--trace", "--out", out, "--", sys.executable, "-c", window, images, umask=0)
    assert out.stat().st_mode & 0o777 == (0o755 if exists else 0o700)
    modes = {path.name: path.stat().st_mode & 0o077 for path in out.iterdir()}
    assert len(modes) >= 5 and not any(modes.values()), modes


def test_logs_and_the_counters_of_a_running_job_hold_no_secret(tmp_path, images):
    out = tmp_path / "out"
    wait = f"until ls {out}/counters/*/*.snapshot; do sleep 0.1; done; cp -r {out} {tmp_path}/then"
    code = f"{READ}; import os; os.system({wait!r})"
    stoker(
        "profile", "--out", out, "--", sys.executable, "-c", code, images, *SECRETS, env=ENVIRONMENT
    )
    stoker("profile", "--out", tmp_path / "then", "--convert")
    assert not holders(tmp_path)
    for folder in out, tmp_path / "then":
        assert "--api-key=<secret:API_KEY>" in sidecars(folder)[0].command


def test_counters_without_a_collector_hold_no_secret(tmp_path, images):
    command = [
        "env",
        "STOKER_LOCAL_COUNTERS=",
        "sh",
        "-c",
        f'"$@"; cp -r out {tmp_path}/then',
        "sh",
    ]
    words = [*command, sys.executable, "-c", READ, images, *SECRETS]
    stoker("profile", "--out", "out", "--", *words, env=ENVIRONMENT, cwd=tmp_path)
    (counters,) = (
        path
        for path in tmp_path.glob("then/counters/*/*.counters")
        if b"pathlib" in path.read_bytes()
    )
    assert counters and not holders(tmp_path)


def test_a_window_holds_no_secret(tmp_path, images):
    code = f"from stoker import profile; profile.start('out'); {READ}; profile.stop()"
    run(sys.executable, "-c", code, images, *SECRETS, env=ENVIRONMENT, cwd=tmp_path, umask=0)
    stoker("profile", "--out", tmp_path / "out", "--convert")
    assert not holders(tmp_path) and (tmp_path / "out").stat().st_mode & 0o077 == 0
    assert sidecars(tmp_path / "out")[0].command.endswith("'<secret:$HF_TOKEN>'")


def test_a_sites_log_loses_the_secret_and_keeps_its_counts(tmp_path):
    """A script stands in for Darshan, and leaves one of its real logs with this job's command."""
    (real,) = (REFERENCE / "darshan-generated/c-mixed-sizes-dxt/logs").glob("*python*")
    log = shutil.copyfile(real, tmp_path / real.name)
    validation.edit_command(log, lambda _: " ".join(["train", *SECRETS]).encode())
    assert holders(tmp_path)
    (tmp_path / "lib").mkdir()
    run("cc", "-shared", "-xc", "/dev/null", "-o", tmp_path / "lib/libdarshan.so")
    leave = ["sh", "-c", 'mv "$0" "$DARSHAN_LOGPATH"', log]
    environment = ENVIRONMENT | {"DARSHAN_ROOT": tmp_path}
    stoker("profile", "--darshan", "--out", tmp_path / "out", "--", *leave, env=environment)
    assert not holders(tmp_path / "out")
    before, after = job.load([real]), job.load([tmp_path / "out"])
    assert after.logs[0].command.startswith("train --token <secret:TOKEN>")
    assert after.logs[0].mounts == before.logs[0].mounts
    assert (
        stoker_json("parse", "darshan", tmp_path / "out")["posix"]
        == summary.summarize(before)["posix"]
    )
