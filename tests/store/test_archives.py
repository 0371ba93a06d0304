import io
import stat
import tarfile
import zipfile

import pytest
import trees
from running import refusal, run, stoker


def restored(tmp_path, *archives):
    stoker("pack", *archives, "-o", tmp_path / "pack")
    stoker("unpack", tmp_path / "pack", tmp_path / "back")
    return tmp_path / "back"


def write_tar(path, *members):
    with tarfile.open(path, "w") as archive:
        for name, kind, text in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode = kind, 0o755
            member.size, member.linkname = (len(text), "") if member.isfile() else (0, text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


@pytest.mark.parametrize(("seed", "compression"), list(enumerate(["", "gz", "bz2", "xz"])))
def test_a_tar_keeps_a_random_tree(tmp_path, seed, compression):
    tree = trees.random_tree(tmp_path / "tree", seed)
    with tarfile.open(tmp_path / "archive", f"w:{compression}") as archive:
        archive.add(tree, ".")
    back = restored(tmp_path, tmp_path / "archive")
    assert trees.snapshot(back, times=False) == trees.snapshot(tree, times=False)


def test_a_pax_tar_keeps_times_to_the_nanosecond(tmp_path):
    tree = trees.random_tree(tmp_path / "tree", 5)
    run("tar", "--format=pax", "-C", tree, "-cf", tmp_path / "a.tar", ".")
    assert trees.snapshot(restored(tmp_path, tmp_path / "a.tar")) == trees.snapshot(tree)


def test_a_zip_and_a_tar_merge(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("d/猫", (2020, 1, 2, 3, 4, 6)), "cat" * 200_000)
        archive.mkdir("empty")
        link = zipfile.ZipInfo("link")
        link.external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(link, "d/dog")
    other = write_tar(tmp_path / "b.tar", ("d/dog", tarfile.REGTYPE, "dog"))
    back = restored(tmp_path, tmp_path / "a.zip", other)
    assert sorted(trees.snapshot(back)) == ["d", "d/dog", "d/猫", "empty", "link"]
    assert (back / "d/猫").read_text() == "cat" * 200_000
    assert (back / "d/猫").stat().st_mtime == 1_577_934_246
    assert (back / "link").read_text() == "dog"


def test_a_name_that_one_archive_repeats_keeps_the_last_with_a_notice(tmp_path):
    archive = write_tar(tmp_path / "a", *(("x", tarfile.REGTYPE, text) for text in ("old", "new")))
    assert "kept the last of 1 name" in stoker("pack", archive, "-o", tmp_path / "p").stderr
    assert stoker("run", f"--mount={tmp_path}/p:/m", "cat", "/m/x").stdout == "new"


@pytest.mark.parametrize(
    "members",
    [
        [("../x", tarfile.REGTYPE, "")],
        [("a/../../x", tarfile.REGTYPE, "")],
        [("x", tarfile.LNKTYPE, "../y")],
        [("a", tarfile.SYMTYPE, "."), ("a/x", tarfile.REGTYPE, "")],
        [("a", tarfile.SYMTYPE, "/"), ("a/x", tarfile.REGTYPE, "")],
        [("a", tarfile.SYMTYPE, "/etc"), ("x", tarfile.LNKTYPE, "a/passwd")],
    ],
)
def test_an_entry_that_would_escape_is_refused(tmp_path, members):
    archive = write_tar(tmp_path / "a.tar", *members)
    assert f"x in {archive}" in refusal("stoker", "pack", archive, "-o", tmp_path / "pack")
    assert list(tmp_path.iterdir()) == [archive]


def test_absolute_names_and_outward_links_stay_in_the_pack_with_a_notice(tmp_path):
    outside = tmp_path / "outside"
    archive = write_tar(
        tmp_path / "a.tar",
        (str(outside), tarfile.REGTYPE, "text"),
        ("link", tarfile.SYMTYPE, "../outside"),
    )
    said = stoker("pack", archive, "-o", tmp_path / "pack").stderr
    assert "removed the leading / from 1 name" in said
    assert "kept 1 link to outside the pack" in said
    stoker("unpack", tmp_path / "pack", tmp_path / "back")
    assert (tmp_path / "back" / outside.relative_to("/")).read_text() == "text"
    assert str((tmp_path / "back/link").readlink()) == "../outside"
    assert not outside.exists()


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip"])
def test_a_cut_archive_is_refused(dataset, tmp_path, kind):
    archive = tmp_path / f"a.{kind}"
    run(
        "python",
        "-m",
        "zipfile" if kind == "zip" else "tarfile",
        "-c",
        archive,
        "data",
        cwd=tmp_path,
    )
    archive.write_bytes(archive.read_bytes()[:400_000])
    assert "not a whole tar or zip" in refusal("stoker", "pack", archive, "-o", tmp_path / "pack")
