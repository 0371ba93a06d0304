import hashlib
import random
import shutil
import zlib

import pytest
import trees
from running import MOUNT, python, refusal, stoker

NAMES = ["tiny", "small", "raw-large", "text-large"]


@pytest.fixture(scope="module", params=["none", "zstd"])
def intact(request, tmp_path_factory):
    rng, folder = random.Random(0), tmp_path_factory.mktemp("damage")
    contents = [
        b"tiny",
        rng.randbytes(900).hex().encode(),
        rng.randbytes(270_000),
        b"text" * 70_000,
    ]
    trees.write(folder / "data", dict(zip(NAMES, contents, strict=True)))
    stoker("pack", folder / "data", "-o", folder / "pack", "--codec", request.param)
    lines = (f"{hashlib.md5(c).hexdigest()}  {n}" for n, c in zip(NAMES, contents, strict=True))
    return folder / "pack", set(lines)


def test_a_flipped_byte_gives_right_data_or_an_error(intact, staging, tmp_path):
    original, right = intact
    rng, failures = random.Random(str(staging != [])), 0
    pack = shutil.copytree(original, tmp_path / "pack")
    for victim in sorted(pack.iterdir()) * 6:
        content = victim.read_bytes()
        # Headers and block tables lie at the ends.
        at = rng.choice([rng.randrange(len(content)), rng.randrange(-48, 200) % len(content)])
        victim.write_bytes(
            content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]
        )
        command = ["sh", "-c", f'cd {MOUNT} && md5sum "$@"', "sh", *NAMES]
        done = stoker(
            "run", f"--mount={pack}:{MOUNT}", *staging, "--", *command, status=None, timeout=30
        )
        victim.write_bytes(content)
        printed = set(done.stdout.splitlines())
        assert printed == right if done.returncode == 0 else printed < right, (victim.name, at)
        assert done.returncode in (0, 1, 125), (victim.name, at, done.stderr)
        failures += done.returncode != 0
    assert failures > 6


@pytest.mark.parametrize("is_checked", [False, True])
@pytest.mark.parametrize("way", ["mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)", "file.read()"])
def test_a_damaged_pack_never_gives_wrong_bytes_and_its_source_stands_in(
    dataset, tmp_path, staging, way, is_checked
):
    stoker("pack", dataset, "-o", tmp_path / "pack", "--codec=none")
    with max(tmp_path.glob("pack/*.part"), key=lambda it: it.stat().st_size).open("r+b") as part:
        part.seek(400_000)
        part.write(b"damage")
    code = f"import mmap, zlib; file = open('train/large.bin', 'rb'); print(zlib.crc32({way}))"
    options = [*(set(staging) - {"--stage-first"}), *["--snapshot"] * (not is_checked)]
    done = stoker("run", "--mount=../pack", *options, *python(code), cwd=dataset, status=None)
    right = f"{zlib.crc32((dataset / 'train/large.bin').read_bytes())}\n"
    assert (done.returncode, done.stdout) == ((0, right) if is_checked else (1, ""))


@pytest.mark.parametrize("victim", ["index", "*.part"])
def test_a_truncated_pack_gives_one_line(pack, tmp_path, victim):
    path = next(pack.glob(victim))
    path.write_bytes(path.read_bytes()[:-1])
    for words in (["info", pack], ["verify", pack], ["unpack", pack, tmp_path / "out"]):
        assert "is truncated" in refusal("stoker", *words)
    words = ["run", f"--mount={pack}:{MOUNT}", f"--local={tmp_path / 'out'}", "true"]
    assert "is truncated" in refusal("stoker", *words, status=125)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("offset", "value", "cause"), [(16, 2, "newer Stoker"), (64, 200_000_001, "past the limit")]
)
def test_a_header_past_this_release_is_refused(pack, offset, value, cause):
    with (pack / "index").open("r+b") as index:
        index.seek(offset)
        index.write(value.to_bytes(4, "little"))
    assert cause in refusal("stoker", "info", pack)
