"""The README's line, in front of a Hugging Face job."""

import re
import shutil
from pathlib import Path

import pytest
from running import ROOT, on_cluster, run

TINY_MODEL = Path(__file__).parent / "clients/tiny_model.py"
TRAIN = f"""import os, runpy, sys
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="n1", MASTER_PORT="29500")
sys.argv[1:] = ["--model=tiny/gpt2", "--data=images/texts", "--out=run", "--steps=" + sys.argv[1]]
runpy.run_path("{ROOT}/examples/hugging_face.py", run_name="__main__")"""


@pytest.mark.slow
def test_a_fine_tune_that_resumes_ends_as_it_does_without_stoker(environment, tmp_path):
    frameworks, plain, served = environment("frameworks"), tmp_path / "plain", tmp_path / "served"
    (line,) = re.findall(r"^stoker run .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    (plain / "images").mkdir(parents=True)
    (plain / "train.py").write_text(TRAIN)
    run(frameworks / "bin/python", TINY_MODEL, "images", "tiny/gpt2", "images/texts", cwd=plain)
    shutil.copytree(plain, served, symlinks=True)

    def train(folder, command):
        script = f"""export PATH={frameworks}/bin:$PATH HF_HUB_CACHE=$PWD/images/hub HF_HUB_OFFLINE=1
            export HF_HOME=$PWD/home OMP_NUM_THREADS=1; {command} 10; {command} 20"""
        done = on_cluster(1, "salloc", "bash", "-ec", script, cwd=folder)
        return done.stderr, (folder / "run/checkpoint-20/model.safetensors").read_bytes()

    said, weights = train(served, line.replace("/scratch/me", str(served)))
    assert weights == train(plain, line.partition(" -- ")[2])[1]
    assert re.search(r"packs in \S+ gained.*packs in \S+ gave", said, re.DOTALL), said
    assert said.count("stoker: drained 2 files") == 2, said
    assert "stoker: warning" not in said
