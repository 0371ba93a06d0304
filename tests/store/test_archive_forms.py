"""Archives as real tools write them, compared with what those tools extract."""

import io
import os
import random
import shutil
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import pytest
import trees
from running import refusal, require, run, stoker

from stoker.errors import StokerError
from stoker.store import packs

# Each writes the current folder to $A.
TARS = [
    *(f'tar -cf "$A" --format={form} .' for form in ("gnu", "oldgnu", "pax")),
    *(f'tar -cf "$A" --format={form} short' for form in ("ustar", "v7")),
    'tar -cSf "$A" --format=gnu .',
    *(f'tar -cSf "$A" --format=pax --sparse-version={v} .' for v in ("0.0", "0.1", "1.0")),
    'tar -cf "$A" --label=backup --listed-incremental="$A.state" .',
    'tar -cf "$A" --format=pax --pax-option=comment=global .',
    'tar -cf "$A" -b 1 .',
    'tar -cf "$A" -b 2048 .',
    'tar -cf "$A" . && head -c 700 /dev/urandom >>"$A"',
    'tar -cf "$A" short && tar -rf "$A" .',
    'tar -cPf "$A" "$PWD/short"',
]
BSDTARS = [
    'bsdtar -cf "$A" .',
    *(f'bsdtar -cf - --{name} . | cat >"$A"' for name in ("gzip", "bzip2", "xz", "lzma", "lz4")),
    *(f'bsdtar -cf "$A" --{name} .' for name in ("lzip", "compress")),
    *(f'bsdtar -cf "$A" --format={form} short' for form in ("newc", "7zip", "iso9660", "xar")),
    'bsdtar -czf "$A" --format=odc short',
    'bsdtar -cf "$A" --format=newc .',
    *(f'bsdtar -cf "$A" --format=newc --{name} short' for name in ("gzip", "compress")),
    'bsdtar -cf "$A" --uuencode short',
    *(f'tar -c . | split -b 900K --filter="{z} -1" >"$A"' for z in ("gzip", "xz", "zstd", "lz4")),
    'tar -cz . | gzip >"$A"',
]
ZIPS = [
    *(f'zip -qry {option} "$A" .' for option in ("", "-0", "-fz", "-Z bzip2", "-D")),
    'zip -qry - . | cat >"$A"',
    'bsdtar -cf - --format=zip short | cat >"$A"',
]
ZSTDS = [
    'tar -c . | zstd --long=31 >"$A"',
    r'{ printf "\x50\x2a\x4d\x18\x01\0\0\0x"; tar -c . | zstd; } >"$A"',
]
EXTRACTORS = {
    **dict.fromkeys(TARS, 'tar -xpf "$A"'),
    **dict.fromkeys(BSDTARS, 'bsdtar -xpf "$A"'),
    **dict.fromkeys(ZIPS, 'unzip -q -^ "$A"'),
    **dict.fromkeys(ZSTDS, 'zstd -dc --long=31 "$A" | tar -xp'),
}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    require(all(map(shutil.which, ["bsdtar", "zip", "unzip", "zstd", "lz4", "xz"])), "no archivers")
    root = trees.random_tree(tmp_path_factory.mktemp("forms") / "tree", 3)
    trees.write(root, {"short/a/b.txt": b"text" * 999, "short/c": b"", "x" * 99 + "\ny": b"line"})
    trees.write(root, {"short/a/linked": b"odd"})
    for name in ("a/linked", "c"):
        for number in range(2):
            (root / "short" / f"{name}{number}").hardlink_to(root / "short" / name)
    (root / "outward").symlink_to("/usr/bin/env")
    with (root / "sparse").open("wb") as file:
        for number in range(1, 60):
            file.seek(number * 16384)
            file.write(b"data %d" % number)
        file.truncate(1_200_000)
    return root


def make(script, folder, archive):
    run("bash", "-eco", "pipefail", script, cwd=folder, env={"A": archive, "LC_ALL": "C.UTF-8"})
    return archive


def restored(source, tmp_path, name="back"):
    packs.pack([source], tmp_path / f"{name}.pack", codec="none", loss_remedy=None)
    packs.unpack(tmp_path / f"{name}.pack", tmp_path / name)
    return trees.snapshot(tmp_path / name, times=False)


def restored_from_pipe(archive, tmp_path):
    with subprocess.Popen(["cat", archive], stdout=subprocess.PIPE) as cat:
        os.set_inheritable(cat.stdout.fileno(), True)
        return restored(tmp_path / f"/dev/fd/{cat.stdout.fileno()}", tmp_path, "piped")


@pytest.mark.parametrize("script", EXTRACTORS)
def test_the_pack_has_the_tree_that_the_tool_extracts(tree, tmp_path, script):
    archive, theirs = make(script, tree, tmp_path / "a.zip"), tmp_path / "theirs"
    theirs.mkdir()
    make(EXTRACTORS[script], theirs, archive)
    expected = trees.snapshot(theirs, times=False)
    assert len(expected) >= 4
    assert restored(archive, tmp_path) == expected
    assert restored_from_pipe(archive, tmp_path) == expected


def test_parts_are_joined_through_standard_input_or_a_substitution(dataset, tmp_path):
    make('tar -cz . | split -b 200K - "$A"', dataset, tmp_path / "part")
    assert "cat PARTS |" in refusal("stoker", "pack", tmp_path / "partaa", "-o", tmp_path / "p")
    for script in ("cat part* | stoker pack - -o p", "stoker pack <(cat part*) -o p"):
        run("bash", "-c", script, cwd=tmp_path)
        stoker("verify", tmp_path / "p", "--source", dataset)


def write_zip(path, files, system=3, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files:
            entry = zipfile.ZipInfo(name, (2021, 3, 4, 5, 6, 8))
            entry.create_system, entry.compress_type = system, method
            archive.writestr(entry, content)
    return path


@pytest.mark.parametrize(
    ("files", "options", "prefix", "expected"),
    [
        ([("a\\b", "x"), ("c\\", "")], {"system": 0}, b"", ["a", "a/b", "c"]),
        ([("a\\b", "x")], {}, b"", ["a\\b"]),
        ([("/", ""), ("/a", "x")], {}, b"", ["a"]),
        ([("a", "x")], {}, b"#!/bin/sh\n", ["a"]),
        ([("a", "x")], {"method": zipfile.ZIP_LZMA}, b"", ["a"]),
    ],
)
def test_zips_from_other_tools(tmp_path, files, options, prefix, expected):
    archive = write_zip(tmp_path / "a.zip", files, **options)
    archive.write_bytes(prefix + archive.read_bytes())
    assert sorted(restored(archive, tmp_path)) == expected
    assert sorted(restored_from_pipe(archive, tmp_path)) == expected


def test_a_folder_that_a_zip_gives_a_files_mode_can_be_entered(tmp_path):
    archive = write_zip(tmp_path / "a.zip", [("d/", ""), ("d/a", "x")])
    stoker("pack", archive, "-o", tmp_path / "pack")
    stoker("unpack", tmp_path / "pack", tmp_path / "back")
    assert (tmp_path / "back/d").stat().st_mode & 0o777 == 0o700


def test_a_zips_unicode_name_wins_as_with_unzip(tmp_path):
    name = b"\1" + struct.pack("<I", zlib.crc32(b"_.txt")) + "猫.txt".encode()
    entry = zipfile.ZipInfo("_.txt")
    entry.extra = struct.pack("<HH", 0x7075, len(name)) + name
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(entry, "x")
    assert list(restored(tmp_path / "a.zip", tmp_path)) == ["猫.txt"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_name_repeated_in_a_zip_keeps_the_last_with_a_notice(tmp_path, capfd):
    restored(write_zip(tmp_path / "a.zip", [("x", "old"), ("x", "new")]), tmp_path)
    assert (tmp_path / "back/x").read_text() == "new"
    assert "kept the last of 1 name" in capfd.readouterr().err


def test_a_zip_that_miscounts_its_members_loses_none(tmp_path):
    archive = write_zip(tmp_path / "a.zip", [(name, name) for name in "abc"])
    content = archive.read_bytes()
    archive.write_bytes(content[:-14] + struct.pack("<HH", 1, 1) + content[-10:])
    assert sorted(restored(archive, tmp_path)) == ["a", "b", "c"]


def test_a_cut_zip_is_not_taken_for_one_that_it_holds(tmp_path):
    inner = write_zip(tmp_path / "inner.zip", [("a", "a")]).read_bytes()
    archive = write_zip(tmp_path / "a.zip", [("inner.zip", inner), ("b", "b" * 99)])
    archive.write_bytes(archive.read_bytes()[: len(inner) + 99])
    with pytest.raises(StokerError, match=r"incomplete|cut short"):
        restored(archive, tmp_path)


@pytest.mark.parametrize(
    ("script", "form"),
    [
        ('zip -qr -P secret "$A" .', "an encrypted zip"),
        ('zip -qr -s 256k "$A" .', "part of a split zip"),
        ('tar -cM -L 400 -f "$A.1" -f "$A" .', "one volume of a multi-volume tar"),
        ('bsdtar -cf "$A" --format=7zip .', "a 7-Zip archive"),
    ],
)
def test_an_unsupported_form_is_named(dataset, tmp_path, script, form):
    archive = make(script, dataset, tmp_path / "a.zip")
    words = [sys.executable, "-m", "stoker", "pack", archive, "-o", tmp_path / "pack"]
    assert f"is {form}, which is not supported" in refusal(*words, env={"PATH": tmp_path})


@pytest.mark.parametrize("form", ["gnutar", "pax", "zip", "newc", "7zip", "pax -z", "pax --lz4"])
def test_no_cut_and_no_hole_over_a_header_is_packed_silently(tmp_path, capfd, form):
    rng = random.Random(form)
    data = trees.write(tmp_path / "data", {f"{n}": rng.randbytes(3000) for n in range(30)})
    archive = make(f'bsdtar -cf "$A" --format={form} *', data, tmp_path / "a")
    whole = archive.read_bytes()
    assert len(restored(archive, tmp_path)) == 30
    assert capfd.readouterr().err == ""
    for _ in range(20):
        at = rng.choice([512, 3584, 4096]) * rng.randrange(1, 19) + rng.choice([0, 0, 77])
        hole = rng.choice([3584, 7168, 10240])
        for content in (
            whole[:at],
            whole[:at].ljust(len(whole), b"\0"),
            whole[:at] + bytes(hole + 1536) + whole[at + hole + 1536 :],
        ):
            archive.write_bytes(content)
            try:
                packs.pack([archive], tmp_path / "pack", codec="none", loss_remedy=None)
            except StokerError:
                continue
            assert "may be incomplete" in capfd.readouterr().err, (at, hole, len(content))


@pytest.mark.parametrize("compression", ["lzip", "compress"])
def test_a_cut_tar_is_seen_inside_a_rare_compression(dataset, tmp_path, compression):
    script = 'tar -c hello.txt | head -c 1024 >"$A.cut"; '
    script += f'bsdtar -cf "$A" --format=raw --{compression} "$A.cut"'
    with pytest.raises(StokerError, match="without an end marker"):
        restored(make(script, dataset, tmp_path / "a"), tmp_path)


@pytest.mark.parametrize("form", ["iso9660", "xar", "odc"])
def test_a_cut_archive_of_a_rare_format_is_refused(dataset, tmp_path, form):
    archive = make(f'bsdtar -cf "$A" --format={form} *', dataset, tmp_path / "a")
    os.truncate(archive, 400_000)
    with pytest.raises(StokerError, match="cannot be read whole"):
        restored(archive, tmp_path)


def test_a_cpio_checksum_is_compared(tmp_path):
    def entry(name, data, checksum):
        fields = [1, 0o100644, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, checksum]
        header = b"070702" + b"".join(b"%08X" % field for field in fields) + name + b"\0"
        return header + bytes(-len(header) % 4) + data

    archive, trailer = tmp_path / "a", entry(b"TRAILER!!!", b"", 0)
    archive.write_bytes(entry(b"file", b"data", sum(b"data")) + trailer)
    assert list(restored(archive, tmp_path)) == ["file"]
    archive.write_bytes(entry(b"file", b"date", sum(b"data")) + trailer)
    with pytest.raises(StokerError, match="checksum is wrong"):
        restored(archive, tmp_path)


@pytest.mark.parametrize("form", ["gnutar", "newc", "odc", "iso9660"])
def test_a_hole_within_one_member_is_seen_where_the_file_is_sparse(dataset, tmp_path, form):
    script = f'bsdtar -cf "$A" --format={form} train/large.bin'
    whole = make(script, dataset, tmp_path / "whole").read_bytes()
    with (tmp_path / "a.tar").open("wb") as archive:
        archive.write(whole[: 1 << 17])
        archive.seek(1 << 19)
        archive.write(whole[1 << 19 :])
    assert "holds no data" in stoker("pack", tmp_path / "a.tar", "-o", tmp_path / "pack").stderr


def test_a_tar_without_its_end_is_packed_only_with_consent(dataset, tmp_path):
    archive = make('tar -c hello.txt | head -c 1024 >"$A"', dataset, tmp_path / "a.tar")
    words = ["stoker", "pack", archive, "-o", tmp_path / "pack"]
    assert "without an end marker" in refusal(*words)
    assert "may be incomplete" in run(*words, "--allow-loss").stderr


def test_joined_tars_are_merged(dataset, tmp_path):
    archive = make('{ tar -c val; tar -c hello.txt; } >"$A"', dataset, tmp_path / "a.tar")
    assert sorted(restored(archive, tmp_path)) == ["hello.txt", "val", "val/empty"]


def test_archives_in_an_archive_become_folders(tmp_path):
    data = trees.write(tmp_path / "data", {f"n0{c}/{c}.jpg": b"%d" % c for c in range(3)})
    (data / "n00/again.jpg").hardlink_to(data / "n00/0.jpg")
    (data / "n03").mkdir()
    script = """tar -cf n00.tar -C data/n00 .; tar -czf n01.tar.gz -C data/n01 1.jpg
        zip -qj n02.zip data/n02/*; tar -cf n03.tar -T /dev/null; tar -cf "$A" n0*"""
    words = ["pack", make(script, tmp_path, tmp_path / "all.tar"), "-o", tmp_path / "pack"]
    assert "Add --nested" in stoker(*words).stderr
    (notice,) = stoker(*words, "--nested").stderr.splitlines()
    assert "replaced the pack of archives" in notice
    stoker("verify", tmp_path / "pack", "--source", data)
    stoker(*words, "--nested", "--exclude=n01")
    assert packs.info(tmp_path / "pack").files == 3
    make('truncate -s 1024 n03.tar n00.tar; tar -cf "$A" n0*', tmp_path, tmp_path / "all.tar")
    assert "n00.tar in " in refusal("stoker", *words, "--nested")


def test_a_later_member_replaces_one_of_another_kind(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name, kind in ["a0", "a5", "b5", "b0"]:
            member = tarfile.TarInfo(name)
            member.type, member.mode = kind.encode(), 0o755
            archive.addfile(member, io.BytesIO())
    restored(tmp_path / "a.tar", tmp_path)
    assert (tmp_path / "back/a").is_dir()
    assert (tmp_path / "back/b").is_file()
