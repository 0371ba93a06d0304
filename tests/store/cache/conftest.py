import json
import random
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import trees
from running import stoker

SIZES = {"small": 20_000, "large": 5_000_000}


@dataclass
class Cached:
    """A folder with a small and a large file, and a way to run commands with it cached."""

    folder: Path

    def words(self, *options, roots=None):
        top = self.folder.parent
        caches = [f"--cache={root}" for root in roots or [self.folder]]
        return ["run", *caches, f"--local={top}/local", f"--stats={top}/stats.json", *options, "--"]

    def run(self, *command, options=(), roots=None, **settings):
        return stoker(*self.words(*options, roots=roots), *command, **settings)

    def shell(self, script, **settings):
        return self.run("bash", "-euc", script, cwd=self.folder, **settings)

    @property
    def counts(self):
        (node,) = json.loads(self.folder.with_name("stats.json").read_text())["nodes"]
        return node["cached"]


@pytest.fixture
def cached(tmp_path):
    rng = random.Random(0)
    files = {name: rng.randbytes(size) for name, size in SIZES.items()}
    folder = trees.write(tmp_path / "data", files)
    # Runs share no file whose ctime is still within the clock's tick.
    time.sleep(0.03)
    return Cached(folder)


@pytest.fixture(params=SIZES)
def name(request):
    return request.param
