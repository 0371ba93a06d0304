"""Each recipe of docs/recipes.md, as the page gives it, against the same job without Stoker."""

import random
import re
import shutil
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trees
from PIL import Image
from running import ROOT, on_cluster, run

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
    recipes = [part.splitlines()[0] for part in page.split("\n## ") if "```text" in part]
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


@pytest.mark.slow
def test_mapped_token_files(reader, environment):
    trees.write(reader.inputs, {"tokens/train.bin": random.Random(0).randbytes(20_000_000)})
    served, plain = reader.follow("Mapped token files", environment("train"))
    assert cached_reads(served) == 2 * 200
    assert "for 20 MB from the shared file system" in served.log
    ours, theirs = (dict(re.findall(r"rank (\d) .* (\d+)\n", job.log)) for job in (served, plain))
    assert ours == theirs and ours["0"] != ours["1"]


@pytest.mark.slow
def test_job_arrays(reader, environment, images):
    served, plain = reader.follow("Job arrays", environment("train"))
    assert served.log.count(f"{SAMPLES * EPOCHS:,} reads: 100% local") == 3
    assert saves_only_small_files(served)
    assert files(served) == files(plain)
    assert len({path.read_bytes() for path in served.out.glob("*/weights.npy")}) == 3


@pytest.mark.long
def test_a_conda_environment(reader, environment, arrays):
    def start_afresh(job):
        shutil.rmtree(job.out)

    frameworks = environment("frameworks")
    served, plain = reader.follow("A conda environment", frameworks, between=start_afresh)
    (packed,) = re.findall(r"the packs in \S+ gave ([\d,]+) files", served.log)
    assert int(packed.replace(",", "")) > SAMPLES + 1000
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


def weights(job):
    return [path.read_bytes() for path in sorted(job.out.rglob("weights.npy"))]


def check_two_rates(served, plain):
    assert served.log.count(f"in {SAMPLES * EPOCHS:,} reads") == 2
    assert weights(served) == weights(plain) and len(set(weights(served))) == 2


@pytest.mark.long
def test_submitit(reader, environment, images):
    check_two_rates(*reader.follow("submitit", environment("frameworks")))


@pytest.mark.long
def test_submitits_result_waits_for_the_checkpoints_of_all_nodes(environment, tmp_path):
    script = f'{ROOT}/scripts/cluster/limit-link 40mbit; "$@" "$SHARED_FS/run"'
    words = [environment("frameworks") / "bin/python", CLIENTS / "submitted_saves.py"]
    done = on_cluster(2, "bash", "-ec", script, "bash", *words, shared_fs=True, cwd=tmp_path)
    assert "sizes at the result: [20000000, 20000000]" in done.stdout
    assert "drained 2 files (40 MB)" in done.stdout


@pytest.mark.long
def test_hydra(reader, environment, images):
    check_two_rates(*reader.follow("Hydra", environment("frameworks")))


@pytest.mark.long
def test_a_notebook(reader, environment, images, tmp_path):
    frameworks, env = environment("frameworks"), {"JUPYTER_DATA_DIR": tmp_path / "jupyter"}
    env["IPYTHONDIR"] = tmp_path / "ipython"
    served, plain = reader.follow("A notebook", frameworks, nodes=1, env=env)
    assert cached_reads(served) == SAMPLES * EPOCHS
    assert weights(served) == weights(plain) != []

    session = served.submit_again(
        'install -D kernel.json "$(jupyter --data-dir)/kernels/stoker/kernel.json"\n'
        f"srun python {CLIENTS}/notebook_session.py /scratch/me/images\n"
    )
    # The first kernel reads all files before an interrupt and again after it. The second reads once.
    closing = re.findall(r"served 100% of .* in (\d+) reads, for (.*) from", session.log)
    assert [int(reads) for reads, _ in closing] == [2 * SAMPLES, SAMPLES], session.log
    assert closing[0][1] == closing[1][1]


@pytest.fixture
def user():
    """A name for the recipes' folders in /tmp, which some test clusters do not make private."""
    name = uuid.uuid4().hex
    yield name
    for folder in Path("/tmp").glob(f"*[-_]{name}"):
        shutil.rmtree(folder)


@pytest.mark.long
def test_inductors_cache(reader, environment, user, tmp_path):
    reader.inputs.mkdir()
    compiler, calls, first = tmp_path / "g++", tmp_path / "calls", []
    compiler.write_text(f'#!/bin/sh\necho "$*" >>{calls}\nexec g++ "$@"\n')
    compiler.chmod(0o755)

    def built():
        """The libraries in the cache of the job under Stoker, once for each time they were built."""
        return re.findall(r" -o (\S+/served/inductor/\S+\.so)\b", calls.read_text())

    env = {"CXX": compiler, "USER": user, "LOGNAME": user}
    served, plain = reader.follow(
        "Inductor's cache",
        environment("frameworks"),
        env=env,
        between=lambda _: first.extend(built()),
    )
    # Of the two nodes, only one has built each library, and the second job has built none.
    assert len(first) == len(set(first)) > 0
    assert built() == first
    ours, theirs = (re.findall(r"with loss (.*)", job.log) for job in (served, plain))
    assert ours == theirs and len(ours) == 2


@pytest.mark.long
def test_tritons_cache(reader, environment, user):
    reader.inputs.mkdir()
    first = []

    def wipe_the_nodes(job):
        first.append(job.log)
        shutil.rmtree(f"/tmp/triton-{user}", ignore_errors=True)

    served, plain = reader.follow(
        "Triton's cache", environment("triton"), env={"USER": user}, between=wipe_the_nodes
    )
    assert "was compiled" in first[0] and served.log.count("was in the cache") == 2
    assert cached_reads(served) > 0
    assert len(set(re.findall(r"has (.*) bytes of code", first[0] + served.log + plain.log))) == 1
