"""Who can read a pack and what is unpacked from it, as the kernel decides it for other users."""

import os
import random
import shutil
import tempfile
from pathlib import Path

import pytest
import trees
from running import require, run, stoker, stoker_json

STAFF, PROJECT, LAB = 61100, 61200, 61300
USERS = {
    "owner": (61001, [PROJECT, LAB]),
    "member": (61002, [PROJECT]),
    "neighbour": (61003, [LAB]),
    "stranger": (61004, []),
}
EVERYBODY = {"member", "neighbour", "stranger"}
SECRET = b"the scan of patient 7"


def as_user(name):
    """All users have the same primary group."""
    uid, groups = USERS[name]
    listed = ",".join(map(str, [STAFF, *groups]))
    return ["setpriv", f"--reuid={uid}", f"--regid={STAFF}", f"--groups={listed}"]


def shell(top, script, user="owner", **options):
    words = [*as_user(user), "sh", "-ec", f"umask 022; {script}"]
    return run(*words, cwd=top, env={"HOME": top}, **options)


def finders(top, folder, text=SECRET):
    """The other users who can find `text` in a file under `folder`."""
    files = [path for path in (top / folder).rglob("*") if path.is_file()]
    search = ["grep", "-sqaF", text.decode(), *files]
    return {name for name in EVERYBODY if run(*as_user(name), *search, status=None).returncode == 0}


@pytest.fixture
def top():
    """A folder that all may enter, with the open dataset above/data and the folder out."""
    require(os.geteuid() == 0 and shutil.which("setfacl"), "It needs root and setfacl.")
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, USERS["owner"][0], STAFF)
        Path(name).chmod(0o755)
        can_run = shell(name, "stoker --version", status=None).returncode == 0
        if not can_run:
            pytest.skip("Other users cannot run this installation.")
        shell(name, "mkdir -p out above/data/sub; echo open >above/data/open")
        shell(name, f"echo {SECRET.decode()} >above/data/sub/scan")
        yield Path(name)


PACK = "stoker pack above/data -o out/pack --codec=none"
FOR_PROJECT = f"chgrp {PROJECT} above/data; chmod 750 above/data"


@pytest.mark.parametrize(
    ("change", "readers"),
    [
        ("true", EVERYBODY),
        ("touch above/data/empty; chmod 600 above/data/empty", EVERYBODY),
        ("chmod 700 above", set()),
        ("chmod 711 above", EVERYBODY),
        ("chmod 700 above/data/sub", set()),
        ("chmod 600 above/data/sub/scan", set()),
        ("chmod 604 above/data/sub/scan", set()),
        (FOR_PROJECT, {"member"}),
        (f"{FOR_PROJECT}; umask 027", {"member"}),
        (f"{FOR_PROJECT}; umask 077", set()),
        (f"{FOR_PROJECT}; chgrp {LAB} above; chmod 750 above", set()),
        (f"{FOR_PROJECT}; chgrp {LAB} out; chmod g+s out", {"member"}),
        (f"{FOR_PROJECT}; setfacl -dm u:61004:rx out", {"member"}),
        (f"{FOR_PROJECT}; setfacl -m g:{LAB}:rx above/data", {"member", "neighbour"}),
        ("chmod 700 above/data; setfacl -m u:61003:rx above/data", {"neighbour"}),
        ("setfacl -m u:61002:r,g::-,o::- above/data/sub/scan", {"member"}),
        ("setfacl -m u:61004:- above/data/sub/scan", {"member", "neighbour"}),
        (f"setfacl -m g:{LAB}:-,g::- above", set()),
        ("mkdir -m 700 far; mv above/data/sub far; ln -s ../../far/sub above/data", set()),
    ],
)
def test_a_pack_and_its_copy_have_the_readers_of_the_source(top, change, readers):
    shell(top, f"{change}; {PACK}; mkdir out/made")
    shell(top, "stoker unpack out/pack out/new; stoker unpack out/pack out/made")
    assert finders(top, "out/pack") == finders(top, "out/pack", b"STOKERPK") == readers
    assert finders(top, "out/new") == readers
    assert finders(top, "out/made") <= readers


@pytest.mark.parametrize(
    ("close", "reopen"),
    [
        ("chmod 700 above", "chmod 755 above"),
        ("setfacl -m u:61002:-,u:61003:-,u:61004:- above/data/open", "setfacl -b above/data/open"),
    ],
)
def test_a_repack_follows_the_source_as_it_is_closed_and_opened(top, close, reopen):
    shell(top, f"{PACK}; {PACK} --partition-size=1M; seq 9 >above/data/open; {PACK} --rebuild")
    for _ in range(2):
        shell(top, f"{close}; sleep 0.05; {PACK}")
        assert finders(top, "out") == set()
    shell(top, f"{reopen}; {PACK}")
    assert finders(top, "out") == EVERYBODY
    shell(top, "stoker verify out/pack", user="stranger")


@pytest.mark.parametrize(
    "removal",
    [
        f"{PACK} --exclude=scan",
        f"rm above/data/sub/scan; {PACK} --allow-loss",
        f"rm above/data/sub/scan; {PACK} --allow-loss --rebuild",
        f"echo new >above/data/sub/scan; chmod 644 above/data/sub/scan; {PACK}",
    ],
)
def test_a_pack_that_opens_does_not_show_the_private_file_that_it_had(top, removal):
    said = shell(top, f"chmod 600 above/data/sub/scan; {PACK}").stderr
    assert f"closed to users who may not read {top}/above/data/sub/scan" in said
    shell(top, removal)
    assert finders(top, "out") == set()
    shell(top, "stoker verify out/pack", user="stranger")


def test_members_of_a_group_can_repack_and_read_each_others_pack(top):
    shell(top, f"chgrp -R {PROJECT} above out; chmod -R g+ws,o= above out; umask 007; {PACK}")
    shell(top, f"umask 007; echo more >above/data/more; {PACK}", user="member")
    shell(top, f"umask 007; {PACK} --prune")
    assert shell(top, "stoker run --mount out/pack:/m cat /m/more", "member").stdout == "more\n"


def test_a_pack_that_the_user_cannot_read_is_not_replaced(top):
    shell(top, f"chmod 700 above; umask 002; {PACK}; mkdir other")
    said = shell(top, "stoker pack other -o out/pack", user="member", status=1).stderr
    assert "cannot be read, and may hold the only copy" in said


@pytest.mark.parametrize(
    ("command", "readers"),
    [
        ("stoker pack a.tar", EVERYBODY),
        ("stoker pack - <a.tar", EVERYBODY),
        ("chmod 600 a.tar; stoker pack a.tar", set()),
        (f"chgrp {PROJECT} a.tar; chmod 640 a.tar; stoker pack a.tar", {"member"}),
        ("chmod 700 above; mv a.tar above; stoker pack - <above/a.tar", set()),
        ("cat a.tar | stoker pack -", set()),
    ],
)
def test_a_pack_of_an_archive_has_the_readers_of_the_archive(top, command, readers):
    shell(top, f"tar -cf a.tar above; {command} -o out/pack --codec=none")
    assert finders(top, "out") == readers


def test_what_a_killed_packer_leaves_is_private(top):
    big = random.Random(0).randbytes(3 << 20) + SECRET
    trees.write(top / "above/data", {"big": big[-(1 << 20) :] * 4})
    script = """tar -cC above/data big >a.tar; mkfifo pipe
        setsid stoker pack pipe -o out/pack --codec=none --partition-size=64K & exec 3>pipe
        head -c 4000000 a.tar >&3
        until grep -rqa patient out; do sleep 0.05; done; kill -KILL -$!"""
    shell(top, script, timeout=60)
    assert finders(top, "out") == set()


def test_a_repack_asks_for_the_acl_of_no_unchanged_file(tmp_path):
    require(shutil.which("strace"), "It needs strace.")
    data, pack = trees.class_folders(tmp_path / "data", 2, 50), tmp_path / "pack"
    run("chmod", "-R", "a+rX", data)

    def requests():
        words = ["stoker", "pack", data, "-o", pack]
        run("sleep", "0.05")
        run("strace", "-f", "-o", tmp_path / "calls", "-e", "trace=getxattr", *words)
        return (tmp_path / "calls").read_text().count(".jpg")

    assert [requests(), requests()] == [100, 0]


def stored(pack):
    return b"".join(path.read_bytes() for path in pack.iterdir())


@pytest.mark.parametrize("seed", range(3))
def test_after_a_prune_the_pack_holds_nothing_of_a_file_that_is_gone(tmp_path, seed):
    rng, pack = random.Random(seed), tmp_path / "pack"
    sizes = [40, 3000, 20_000, 300_000, 700_000]
    files = {f"d{n % 2}/{n}": rng.randbytes(rng.choice(sizes)) for n in range(40)}
    data = trees.write(tmp_path / "data", files)
    words = ["pack", data, "-o", pack, "--partition-size=512K", "--broadcast=d0", "--allow-loss"]
    stoker(*words)
    excluded, deleted, replaced = (gone := rng.sample(sorted(files), 9))[:3], gone[3:6], gone[6:]
    for name in deleted:
        (data / name).unlink()
    trees.write(data, dict.fromkeys(replaced, b"new"))
    words += [f"--exclude=/{name}" for name in excluded]
    if seed:
        stoker(*words)
    stoker(*words, "--prune")
    left = stored(pack)
    assert not [name for name in gone if files[name][:20] in left or files[name][-20:] in left]
    stoker("verify", pack, "--source", data)
    assert stoker_json(*words, "--prune")["new_bytes"] == 0


def test_a_prune_copies_only_the_partitions_that_held_the_file(tmp_path):
    rng, pack = random.Random(0), tmp_path / "pack"
    data = trees.write(tmp_path / "data", {f"{n:02}": rng.randbytes(300_000) for n in range(40)})
    words = ["pack", data, "-o", pack, "--partition-size=1M", "--prune"]
    stoker(*words)
    assert 0 < stoker_json(*words, "--exclude=20")["new_bytes"] <= 2 << 20


def test_the_dictionary_forgets_excluded_files(tmp_path):
    rng, pack = random.Random(0), tmp_path / "pack"
    phrases = {name: [rng.randbytes(20).hex().encode() for _ in range(50)] for name in "ab"}
    files = {f"{d}/{n}": b" ".join(rng.sample(phrases[d], 12)) for d in "ab" for n in range(1000)}
    data = trees.write(tmp_path / "data", files)
    stoker("pack", data, "-o", pack)
    assert any(phrase in stored(pack) for phrase in phrases["b"])
    stoker("pack", data, "-o", pack, "--exclude=b", "--prune")
    assert not any(phrase in stored(pack) for phrase in phrases["b"])
    stoker("verify", pack, "--source", data)
