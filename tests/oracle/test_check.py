"""`stoker check` passes where Stoker is right, fails where it is not, and leaves nothing."""

import json
import signal
import subprocess
import time

import pytest
from running import on_cluster, refusal, stoker

from stoker.oracle import change_checks, outsiders
from stoker.oracle.suite import NAMES

# Each of these is a sitecustomize module, so it runs in every Python of the check.
UNDER_STOKER = "import os, pathlib, sys\nif 'libstoker' in os.environ.get('LD_PRELOAD', ''): "
WRONG_BYTES = f"""{UNDER_STOKER}
    import builtins, io
    builtins.open = lambda *it: io.BytesIO(io.open(*it).read()[::-1])"""
# No call shows this, but only the tree that is left.
WRONG_TREE = f"{UNDER_STOKER}import atexit; atexit.register(os.mkdir, sys.argv[1] + '/stray')"
CRASH = f"{UNDER_STOKER}print('a crash', file=sys.stderr); os._exit(3)"
UNCHECKED_PACK = "import sys\nif sys.argv[1:2] == ['run'] and '--mount' in str(sys.argv): sys.argv.insert(2, '--snapshot')"
RESTLESS_FILE_SYSTEM = "import os; os.access = lambda *_: os.getpid()"
NO_LINKS_OR_ATTRIBUTES = """import errno, os
def refuse(*_, **__): raise OSError(errno.EOPNOTSUPP, "refused")
os.symlink = os.link = os.setxattr = os.getxattr = os.listxattr = refuse"""


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "it's $(here) 猫").mkdir()
    yield path
    assert not list(path.iterdir())


@pytest.fixture
def check(folder, tmp_path):
    def run_check(*options, within="", status=0):
        (tmp_path / "sitecustomize.py").write_text(within)
        words = ["check", folder, "--calls=120", "--json", *options]
        return by_name(stoker(*words, env={"PYTHONPATH": tmp_path}, status=status).stdout)

    return run_check


def by_name(output):
    return {it["name"]: (it["status"], it["detail"]) for it in json.loads(output)["checks"]}


@pytest.mark.long
def test_all_pass_on_a_network_file_system_with_a_second_node(tmp_path):
    script = 'stoker check "$SHARED_FS" --calls=200 --json >found; ls -A "$SHARED_FS" >left'
    job = ["sbatch", "--quiet", "--wait", "--nodes=2", f"--wrap={script}"]
    on_cluster(2, *job, shared_fs=True, cwd=tmp_path)
    found = by_name((tmp_path / "found").read_text())
    assert [(name, status) for name, (status, _) in found.items()] == [
        (name, "ok") for name in ("folder", *NAMES)
    ], found
    assert "that n2 made" in found["during"][1]
    assert not (tmp_path / "left").read_text()


@pytest.mark.slow
def test_all_pass_on_a_file_system_without_links_or_attributes(check):
    found = check(within=NO_LINKS_OR_ATTRIBUTES)
    assert found["folder"][1].endswith("lacks: symbolic links, hard links.")
    assert [found[name][0] for name in NAMES] == ["ok"] * 4 + ["warning"] * 2, found
    assert found["during"][1].endswith("no other client was tried.")


@pytest.mark.parametrize(
    ("name", "fault", "said"),
    [
        ("cache", WRONG_BYTES, "Stoker: call "),
        ("buffer", WRONG_TREE, "stray"),
        ("cache", CRASH, "status 3. a crash"),
        ("before", UNCHECKED_PACK, "before/small-rewritten under --mount"),
    ],
    ids=["bytes", "tree", "crash", "stale"],
)
def test_it_fails_where_stoker_differs_from_the_plain_folder(check, name, fault, said):
    status, detail = check(f"--only={name}", "--calls=300", within=fault, status=1)[name]
    assert (status, said in detail) == ("failed", True), detail


def test_a_job_that_never_sees_a_change_fails(monkeypatch, tmp_path):
    monkeypatch.setattr(change_checks, "PROMISE_S", 0.1)
    new, old = {"labels": "new"}, {"labels": "old"}
    outsider = outsiders.Outsider("n2", tmp_path, {})
    found = change_checks.follow(outsider, new, lambda: [new, old, new, new], lambda: new)
    assert found.status == "failed"
    assert found.detail.endswith("n2 made while it ran: labels under --packs.")


def test_stoker_is_not_blamed_for_a_file_system_that_differs_from_itself(check):
    status, detail = check("--only=cache", within=RESTLESS_FILE_SYSTEM)["cache"]
    assert (status, detail.startswith("cannot tell")) == ("warning", True)


def test_a_run_that_served_nothing_proves_nothing(check):
    status, detail = check("--only=cache", "--calls=1")["cache"]
    assert (status, detail.endswith("--cache served nothing.")) == ("warning", True)


def test_a_wrong_folder_is_refused(folder, tmp_path):
    assert "cannot write in" in refusal("stoker", "check", folder / "absent")
    said = refusal("stoker", "check", folder, f"--second-mount={tmp_path}")
    assert "does not show the files" in said
    assert "is not a folder" in refusal("stoker", "check", folder, f"--local={__file__}")


def test_it_leaves_nothing_when_it_is_ended(folder):
    with subprocess.Popen(["stoker", "check", folder, "--only=buffer", "--calls=600"]) as checking:
        while checking.poll() is None and not any(folder.glob("*/*-stoker/in/in/in/tree/*")):
            time.sleep(0.05)
        checking.terminate()
    assert checking.returncode == 128 + signal.SIGTERM
