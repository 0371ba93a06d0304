"""Each recipe of docs/recipes.md, as the page gives it, against the same job without Stoker."""

import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trees
from PIL import Image
from running import ROOT, run

CLIENTS = Path(__file__).parent / "clients"
SAMPLES, EPOCHS = 400, 3
WEIGHTS = """import hashlib, sys, torch
for path in sys.argv[1:]:
    tensors = torch.load(path, weights_only=False)["state_dict"].values()
    print(hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest())"""


def write_samples(folder, suffix, save):
    """Noisy pictures in four classes, each with a colour of its own."""
    rng = np.random.default_rng(0)
    colours = rng.integers(100, size=(4, 3))
    for number in range(SAMPLES):
        path = folder / f"class-{number % 4}/{number}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        save(path, (rng.integers(150, size=(32, 32, 3)) + colours[number % 4]).astype(np.uint8))
    return folder


@pytest.fixture
def images(reader):
    return write_samples(reader.inputs / "images", ".png", lambda p, a: Image.fromarray(a).save(p))


@pytest.fixture
def arrays(reader):
    return write_samples(
        reader.inputs / "arrays", ".npy", lambda p, a: np.save(p, a / np.float32(255))
    )


def cached_reads(job):
    """How many reads Stoker served, which must be all that the job made."""
    (reads,) = re.findall(r"served 100% of .* in ([\d,]+) reads", job.log)
    return int(reads.replace(",", ""))


def drained(job):
    """How many files went through the nodes' disks, over all logs."""
    return sum(map(int, re.findall(r"drained (\d+) files .* from the buffer", job.log)))


def saves_only_small_files(job):
    return bool(re.search(r"no file was buffered, and [1-9].* went straight", job.log))


def files(job):
    return trees.snapshot(job.out, times=False)


def lightning_weights(environment, *jobs):
    paths = (job.out / "last.ckpt" for job in jobs)
    return run(environment / "bin/python", "-c", WEIGHTS, *paths).stdout.split()


def test_every_recipe_has_a_test():
    page = (ROOT / "docs/recipes.md").read_text()
    recipes = [part.splitlines()[0] for part in page.split("\n## ") if "```bash" in part]
    assert recipes == re.findall(r'follow\(\s*"([^"]+)"', Path(__file__).read_text())


@pytest.mark.long
def test_pytorch_ddp(reader, environment, images):
    served, plain = reader.follow("PyTorch DDP", environment("bench"))
    assert cached_reads(served) == SAMPLES * EPOCHS
    assert saves_only_small_files(served)
    assert files(served) == files(plain)


@pytest.mark.long
def test_hugging_face(reader, environment):
    frameworks = environment("frameworks")
    made = [reader.inputs / "huggingface", "openai-community/gpt2", reader.inputs / "texts"]
    run(frameworks / "bin/python", CLIENTS / "tiny_model.py", *made)
    served, plain = reader.follow("Hugging Face", frameworks)
    weights_mb = (served.out / "checkpoint-30/model.safetensors").stat().st_size / 1e6
    (sizes,) = re.findall(
        r"of ([\d.]+) MB in [\d,]+ reads, for ([\d.]+) MB from the shared", served.log
    )
    # Each of two nodes maps the weights twice.
    assert [round(float(mb) / weights_mb) for mb in sizes] == [4, 1]
    assert drained(served) == 3 * 2
    assert files(served).keys() == files(plain).keys()
    for name in ("checkpoint-30/model.safetensors", "checkpoint-30/optimizer.pt"):
        assert files(served)[name] == files(plain)[name]

    # This is what a crash during the last save would leave.
    (served.out / "checkpoint-30/trainer_state.json").unlink()
    resumed = served.submit_again()
    assert cached_reads(resumed) > 0
    assert len(set(re.findall(r"'epoch': '([\d.]+)'", resumed.log))) == 1
    assert files(resumed).keys() == files(plain).keys()
    assert "finished already" in served.submit_again().log
    assert files(served).keys() == files(plain).keys()


@pytest.mark.long
def test_lightning(reader, environment, arrays):
    served, plain = reader.follow("Lightning", environment("frameworks"))
    assert cached_reads(served) >= SAMPLES * EPOCHS
    assert saves_only_small_files(served)
    by_template = served.submit_again(reader.last_commands("Lightning"))
    by_template = replace(by_template, out=served.out.with_name("long"))
    first, *others = lightning_weights(environment("frameworks"), served, plain, by_template)
    assert others == [first, first]


def test_mapped_token_files(reader, environment):
    trees.write(reader.inputs, {"tokens/train.bin": random.Random(0).randbytes(20_000_000)})
    served, plain = reader.follow("Mapped token files", environment("train"))
    assert cached_reads(served) == 2 * 200
    assert "for 20 MB from the shared file system" in served.log
    ours, theirs = (dict(re.findall(r"rank (\d) .* (\d+)\n", job.log)) for job in (served, plain))
    assert ours == theirs and ours["0"] != ours["1"]


def test_job_arrays(reader, environment, images):
    served, plain = reader.follow("Job arrays", environment("train"))
    assert served.log.count(f"{SAMPLES * EPOCHS:,} reads: 100% local") == 3
    assert saves_only_small_files(served)
    assert files(served) == files(plain)
    assert len({path.read_bytes() for path in served.out.glob("*/weights.npy")}) == 3


@pytest.mark.long
def test_a_conda_environment(reader, environment, arrays):
    served, plain = reader.follow("A conda environment", environment("frameworks"))
    assert cached_reads(served) > SAMPLES * EPOCHS + 2 * 1000
    ours, theirs = lightning_weights(environment("frameworks"), served, plain)
    assert ours == theirs


@pytest.mark.long
def test_containers(reader, environment, images):
    # The image is a folder that borrows this machine's programs, so nothing is downloaded. It sees
    # neither Stoker nor the nodes' local folders unless Stoker binds them.
    image, train = reader.inputs / "python.sif", environment("train")
    for name in ("usr", "etc", "tmp", "proc", "sys", "dev"):
        (image / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (image / name).symlink_to(f"usr/{name}")
    env = {
        "APPTAINER_USERNS": 1,
        "APPTAINER_NO_MOUNT": "tmp,home",
        "APPTAINER_BIND": f"/usr,{train}",
        "APPTAINERENV_PREPEND_PATH": train / "bin",
    }
    served, plain = reader.follow("Containers", environment("bench"), nodes=1, env=env)
    assert cached_reads(served) == SAMPLES * EPOCHS
    assert saves_only_small_files(served)
    assert files(served) == files(plain)
