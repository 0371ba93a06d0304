"""Synthetic datasets, file lists and samples."""

import random
import statistics

import nibabel
import numpy as np
import pytest
import trees
from astropy.io import fits
from PIL import Image
from running import run, stoker, stoker_json

from stoker.config.storage import Dataset
from stoker.errors import StokerError
from stoker.store import packs
from stoker.studies.datasets import file_lists, synthetic
from stoker.studies.datasets.recipes import Synthetic, recipe_of
from stoker.studies.datasets.samples import Sample, Sampling

# How each opens, its median size at the scale used, and the range of a plausible zstd ratio.
SHAPES = {
    "imagenet": (lambda path: np.asarray(Image.open(path)), 1, 112e3, (0.95, 1.05)),
    "caltech": (lambda path: np.asarray(Image.open(path)), 1, 12e3, (0.95, 1.1)),
    "malware": (lambda path: bytes.fromhex(path.read_text()), 0.02, 4e6, (2, 6)),
    "em": (lambda path: np.asarray(Image.open(path)), 0.05, 1.6e6, (2, 5)),
    "tokamak": (lambda path: np.load(path)["signals"], 1, 1.2e3, (2, 6)),
    "lung": (lambda path: nibabel.load(path).get_fdata(), 0.05, 1.3e6, (5, 12)),
    "astronomy": (lambda path: fits.getdata(path), 0.02, 6e6, (2, 4)),
    "language": (lambda path: path.read_text().split(), 0.01, 4e6, (2, 5)),
}
FILES = {"cat/a b.jpg": b"1", "cat/c.jpg": b"22", "dog/d.jpg": b"333"}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_has_valid_files_of_its_size_that_compress_plausibly(shape, tmp_path):
    load, scale, median, (least, most) = SHAPES[shape]
    synthetic.write(Synthetic(shape=shape, files=150, scale=scale), tmp_path / "data")
    sample = Sample.of(tmp_path / "data")
    assert [len(load(sample.folder / path)) > 0 for path in sample.sizes] == [True] * 150
    assert statistics.median(sample.sizes.values()) == pytest.approx(median * scale, rel=0.3)
    made = packs.pack([sample.folder], tmp_path / "pack", codec="zstd", loss_remedy=None)
    assert least < made.bytes / made.stored_bytes < most


def test_the_seed_alone_decides_the_bytes(tmp_path):
    def contents(name, seed):
        synthetic.write(Synthetic(shape="tokamak", files=20, seed=seed), tmp_path / name)
        return [path.read_bytes() for path in sorted((tmp_path / name).glob("*/*"))]

    assert contents("a", 1) == contents("b", 1) != contents("c", 2)


def test_small_malware_files_are_two_fifths_of_the_files_and_8_percent_of_the_bytes():
    rng = np.random.default_rng(0)
    sizes = np.array([synthetic.SHAPES["malware"].draw_size(rng) for _ in range(10_000)])
    assert (sizes < 2e6).mean() == pytest.approx(0.4, abs=0.02)
    assert sizes[sizes < 2e6].sum() / sizes.sum() == pytest.approx(0.08, abs=0.01)


def laid_out(tmp_path, text):
    trees.write(tmp_path / "data", FILES)
    (tmp_path / "list").write_bytes(text if isinstance(text, bytes) else text.encode())
    listing = recipe_of(Dataset(file_list=tmp_path / "list", path=tmp_path / "data"))
    return sorted(map(str, file_lists.lay_out(listing, file_lists.read(listing))))


@pytest.mark.parametrize(
    "text",
    [
        "cat/a b.jpg\ncat/c.jpg\ndog/d.jpg\n",
        "\ufeffcat/a b.jpg\r\n\r\n  ./cat/c.jpg \r\n# none\r\ndog/d.jpg",
        'My files\n\npath,\n"cat/a b.jpg",\n,\ncat/c.jpg,\ndog/d.jpg,\ncat/c.jpg,\n',
        "$DATA/cat/a b.jpg\n~/data/cat/c.jpg\n${DATA}/dog/../dog/d.jpg\n",
    ],
)
def test_a_list_as_people_save_it_names_the_same_files(text, tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", str(tmp_path / "data"))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert laid_out(tmp_path, text) == list(FILES)


@pytest.mark.parametrize("separator", [" ", ",", ";", "\t", ", "])
def test_a_class_beside_a_path_becomes_its_folder(separator, tmp_path):
    text = f"path{separator}label\ncat/a b.jpg{separator}0\ndog/d.jpg{separator}../1\n"
    assert laid_out(tmp_path, text) == ["%2E.%2F1/dog/d.jpg", "0/cat/a b.jpg"]


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "|"])
@pytest.mark.parametrize("seed", range(4))
def test_a_header_names_the_columns_in_any_order(separator, seed, tmp_path):
    columns = [
        ["Id", "1", "2"],
        ["File_Name", "cat/a b.jpg", "dog/d.jpg"],
        ["Split", "Training", "valid"],
        ["Class", "07", "x"],
        *([["width", "640", "800"]] if separator != " " else []),
    ]
    random.Random(seed).shuffle(columns)
    rows = ["Exported from photos.db", "", *map(separator.join, zip(*columns, strict=True))]
    text = "\r\n".join(rows[2:] if separator == " " else rows)
    assert laid_out(tmp_path, text) == ["train/07/cat/a b.jpg", "val/x/dog/d.jpg"]


@pytest.mark.parametrize(
    "text",
    [
        ",photo,breed\n0,cat/c.jpg,a\n1,dog/d.jpg,b\n",
        "# size,path,label\n2,cat/c.jpg,a\n3,dog/d.jpg,b\n",
        'path,caption,label\ncat/c.jpg,"one,\ntwo",a\n,,\ndog\\d.jpg,,b\n',
        "mask,image,class_id,label\ndog/d.jpg,cat/c.jpg,0,a\ncat/c.jpg,dog/d.jpg,1,b\n",
    ],
)
def test_other_columns_are_passed_over(text, tmp_path):
    assert laid_out(tmp_path, text) == ["a/cat/c.jpg", "b/dog/d.jpg"]


def test_a_split_is_not_taken_for_a_class(tmp_path):
    text = "path,split\ncat/c.jpg,train\ndog/d.jpg,val\n"
    assert laid_out(tmp_path, text) == ["train/cat/c.jpg", "val/dog/d.jpg"]


def test_several_columns_without_a_header_are_pointed_out(tmp_path, capsys):
    assert laid_out(tmp_path, "cat/c.jpg,640,a\n") == ["640/cat/c.jpg"]
    assert 'no header, so "640" is taken for the class' in capsys.readouterr().err


@pytest.mark.parametrize(
    ("row", "warning"),
    [
        ("train.,b", 'line 3 has the split "train."'),
        ("train,", "line 3 has no class"),
        ("test,", ""),
    ],
)
def test_a_row_that_would_land_in_a_stray_folder_is_pointed_out(row, warning, tmp_path, capsys):
    laid_out(tmp_path, f"path,split,label\ncat/c.jpg,train,a\ndog/d.jpg,{row}\n")
    said = capsys.readouterr().err
    assert warning in said and bool(said) == bool(warning)


@pytest.mark.parametrize(
    ("text", "layout", "warning"),
    [
        ("path,width\ncat/c.jpg,640\n", "640/cat/c.jpg", '"width" is taken for the class'),
        ("path,label\ncat/c.jpg,\n", "cat/c.jpg", "gives no class"),
        ("id,path\n1,cat/c.jpg\n", "cat/c.jpg", ""),
    ],
)
def test_a_doubtful_class_column_is_pointed_out(text, layout, warning, tmp_path, capsys):
    assert laid_out(tmp_path, text) == [layout]
    said = capsys.readouterr().err
    assert warning in said and bool(said) == bool(warning)


@pytest.mark.parametrize(("listed", "stored"), [("e\u0301", "\u00e9"), ("\u00e9", "e\u0301")])
def test_a_file_is_found_however_its_accents_are_encoded(listed, stored, tmp_path):
    trees.write(tmp_path / "data", {f"cat/{stored}.jpg": b""})
    assert laid_out(tmp_path, f"path,label\ncat/{listed}.jpg,a\n") == [f"a/cat/{stored}.jpg"]


def test_a_class_keeps_its_letters_however_they_are_encoded(tmp_path, capsys):
    text = "cat/c.jpg,caf\u00e9\ndog/d.jpg,cafe\u0301\n"
    assert laid_out(tmp_path, text) == ["café/cat/c.jpg", "café/dog/d.jpg"]
    assert capsys.readouterr().err == ""


def test_classes_that_differ_only_in_case_are_pointed_out(tmp_path, capsys):
    assert laid_out(tmp_path, "cat/c.jpg,A\ndog/d.jpg,a\n") == ["A/cat/c.jpg", "a/dog/d.jpg"]
    assert 'the classes "A" and "a"' in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cat/x.jpg\ncat/c.jpg\n", "line 1: 'cat/x.jpg' names no file"),
        ("path,label\ncat/x.jpg,a\ncat/c.jpg,a\n", "line 2: 'cat/x.jpg' names no file"),
        ("path,width,kind\ncat/c.jpg,640,a\n", 'line 1: any of "width", "kind" could hold'),
        ("path,label\ncat/c.jpg,a\ndog/d.jpg,b,c\n", "line 3 has more cells than the header"),
        ("path,split\ncat/c.jpg,train\ndog/d.jpg,\n", "line 3 has no split"),
        ("title\n\n", "names no file. Put one path"),
        ("cat/c.jpg\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(text, cause, tmp_path):
    with pytest.raises(StokerError, match=cause):
        laid_out(tmp_path, text)


@pytest.mark.slow
def test_listed_and_synthetic_datasets_are_packed_and_follow_their_recipes(project, tmp_path):
    trees.write(tmp_path, FILES | {"list": b"cat/c.jpg\ndog/d.jpg\n"})
    for files in (9, 5):
        made = {"synthetic": "tokamak", "files": files}
        project.configure(datasets={"listed": {"file_list": tmp_path / "list"}, "made": made})
        project.snakemake("pack")
        assert stoker_json("info", project.folder / "packs/made.pack")["files"] == files
    assert stoker_json("info", project.folder / "packs/listed.pack")["bytes"] == 5
    run(
        "bash",
        "scripts/copy-dataset",
        project.folder / "data/listed",
        tmp_path / "copy",
        cwd=project.folder,
    )
    assert [path.is_symlink() for path in tmp_path.glob("copy/*/*")] == [False, False]


@pytest.mark.parametrize("kind", ["path", "pack"])
def test_a_sample_keeps_within_its_bounds(kind, tmp_path):
    source = trees.write(tmp_path / "data", {f"c{n % 7}/{n}": bytes(10) for n in range(300)})
    stoker("pack", source, "-o", tmp_path / "pack")
    dataset = Dataset(**{kind: source if kind == "path" else tmp_path / "pack"})
    by_files = Sampling.of("d", dataset, 50, 10_000).write(tmp_path / "files")
    assert (len(by_files.sizes), len({path.parent for path in by_files.sizes})) == (50, 7)
    assert Sampling.of("d", dataset, 50, 205).write(tmp_path / "bytes").bytes == 200
