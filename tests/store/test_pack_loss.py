"""Packing never drops the only copy of a file without consent."""

import shutil
from pathlib import Path

import pytest
import trees
from running import refusal, run, stoker, stoker_json

FIRST_RELEASE = Path(__file__).parent / "format-1/lz4"
FIRST_PACKS = {
    "folder": "stoker pack data -o pack",
    "tar": "tar -cf a.tar -C data .; stoker pack a.tar -o pack; rm a.tar",
    "first release": f"rm -r data; cp -r '{FIRST_RELEASE}' pack; stoker unpack pack data",
}
OTHER = "mkdir other; echo x >other/x"
# The same names, sizes and times, and other contents.
LOOKALIKE = """cp -a data other; file=$(cd data; find . -type f -size +9 | head -n 1)
    printf '!' | dd of=other/$file conv=notrunc status=none; touch -r data/$file other/$file"""


def shell(folder, script, **options):
    return run("bash", "-ec", script, cwd=folder, **options)


@pytest.mark.parametrize("first", FIRST_PACKS.values(), ids=FIRST_PACKS)
@pytest.mark.parametrize(
    ("change", "sources"),
    [
        (f"{OTHER}; rm -r data", ["other"]),
        (f"{OTHER}; find data -type f -delete", ["other", "--exclude=*"]),
        (f"{LOOKALIKE}; rm -r data", ["other"]),
        (f"{LOOKALIKE}; rm -r data; tar -cf b.tar -C other .", ["b.tar"]),
        ("f=$(find data -type f -size +9 | head -n 1); ln -sf /purged $f", ["data"]),
    ],
)
def test_the_only_copy_is_not_packed_over(dataset, first, change, sources):
    top = dataset.parent
    shell(top, f"{first}; {change}")
    before, words = stoker_json("verify", top / "pack"), ["pack", *sources, "-o", "pack", "--prune"]
    assert "add --allow-loss" in refusal("stoker", *words, cwd=top)
    assert stoker_json("verify", top / "pack") == before
    stoker(*words, "--allow-loss", cwd=top)


@pytest.mark.parametrize("first", FIRST_PACKS.values(), ids=FIRST_PACKS)
@pytest.mark.parametrize(
    "second",
    [
        "mv data moved; echo x >moved/new; stoker pack moved",
        "cp -r data copy; rm -r data; stoker pack copy --rebuild --exclude='large*'",
        "tar -cf b.tar data; rm -r data; stoker pack b.tar",
        "tar -cC data . >b; rm -r data; cat b | stoker pack - --codec=xz:1 --exclude='large*'",
    ],
)
def test_the_same_files_may_come_from_anywhere(dataset, first, second):
    shell(dataset.parent, f"{first}; {second} -o pack")


def test_an_excluded_file_is_lost_only_if_the_source_lacks_it(dataset, pack):
    words = ["pack", dataset, "-o", pack, "--exclude=hello.txt"]
    (dataset / "hello.txt").unlink()
    assert "would lose 1 of its 4 files" in refusal("stoker", *words)
    trees.write(dataset, {"hello.txt": b"other"})
    stoker(*words)


def test_the_pack_of_a_newer_release_is_not_replaced(dataset, pack):
    with (pack / "index").open("r+b") as index:
        index.seek(16)
        index.write(b"\x09")
    assert "newer Stoker" in refusal("stoker", "pack", dataset, "-o", pack)


@pytest.fixture
def class_tars(tmp_path):
    for name in ("cat", "dog"):
        folder = trees.write(tmp_path / name, {"0.jpg": name.encode(), "LICENSE": b"free"})
        run("tar", "-cf", f"{folder}.tar", "-C", folder, ".")
        shutil.rmtree(folder)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("stoker pack cat.tar dog.tar", "0.jpg in "),
        ("cat cat.tar dog.tar | stoker pack -", "0.jpg in standard input differs"),
        ("mv dog.tar cat.tgz; tar -c cat.t* | stoker pack - --nested", "cat/0.jpg in "),
        ("stoker pack cat.tar --nested", "--nested found no archive"),
    ],
)
def test_archives_that_would_lose_members_need_consent(class_tars, command, cause):
    preparation, _, packing = command.rpartition("; ")
    shell(class_tars, preparation)
    assert cause in shell(class_tars, f"{packing} -o pack", status=1).stderr
    assert not (class_tars / "pack").exists()
    shell(class_tars, f"{packing} -o pack --allow-loss")


def test_archives_may_repeat_the_same_contents(class_tars):
    shell(class_tars, "stoker pack cat.tar dog.tar --exclude=0.jpg -o pack")


def test_a_pack_of_archives_can_be_repacked_with_them_opened(class_tars):
    script = (
        "tar -cf all cat.tar dog.tar; stoker pack all -o pack; stoker pack all --nested -o pack"
    )
    shell(class_tars, script)
    assert stoker_json("info", class_tars / "pack")["files"] == 4
