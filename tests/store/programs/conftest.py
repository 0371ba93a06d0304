import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from running import run, stoker

CLIENTS = Path(__file__).parent / "clients"


@dataclass
class Software:
    """A folder to build programs in, which is then packed."""

    root: Path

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
        stoker("pack", self.root, "-o", self.pack)
        if delete:
            shutil.rmtree(self.root)

    def run(self, *words, options=(), **settings):
        local = f"--local={self.root.with_name('local')}"
        return stoker("run", f"--mount={self.pack}", local, *options, "--", *words, **settings)

    def _place(self, path):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        return self.root / path

    def _compile(self, source, path, *flags):
        run(os.environ.get("CC", "cc"), CLIENTS / source, "-o", self._place(path), *flags)
        return self.root / path


@pytest.fixture
def software(tmp_path):
    return Software(tmp_path / "software")
