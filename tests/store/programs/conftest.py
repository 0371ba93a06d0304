import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from running import run, stoker

CLIENTS = Path(__file__).parent / "clients"


@dataclass
class Software:
    """A folder to build programs in, which is then packed, or cached as an environment."""

    root: Path
    is_cached: bool = False

    @property
    def pack(self):
        return self.root.with_suffix(".pack")

    def library(self, path, name, digit, *flags, calls=None):
        defined = [f"-DNAME={name}", f"-DDIGIT={digit}", *([f"-DNEXT={calls}"] if calls else [])]
        return self._compile("library.c", path, "-shared", "-fPIC", *defined, *flags)

    def program(self, path, *flags):
        return self._compile("program.c", path, *flags, "-ldl")

    def script(self, path, text, mode=0o755):
        (path := self._place(path)).write_text(text)
        path.chmod(mode)
        return path

    def seal(self, *, delete=True):
        if self.is_cached:
            (self.root / "conda-meta").mkdir()
            # Runs share no file whose ctime is still within the clock's tick.
            time.sleep(0.03)
            return
        stoker("pack", self.root, "-o", self.pack)
        if delete:
            shutil.rmtree(self.root)

    def run(self, *words, options=(), **settings):
        local = f"--local={self.root.with_name('local')}"
        cached = [f"--cache={self.root}", f"--packs={self.root.with_name('packs')}"]
        served = cached if self.is_cached else [f"--mount={self.pack}"]
        return stoker("run", *served, local, *options, "--", *words, **settings)

    def _place(self, path):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        return self.root / path

    def _compile(self, source, path, *flags):
        run(os.environ.get("CC", "cc"), CLIENTS / source, "-o", self._place(path), *flags)
        return self.root / path


@pytest.fixture
def software(tmp_path):
    return Software(tmp_path / "software")


@pytest.fixture(params=["packed", "cached"])
def _or_cached(software, request):
    software.is_cached = request.param == "cached"
