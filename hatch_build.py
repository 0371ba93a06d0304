"""Builds the native parts, and adds them and the project template to the wheel.

Run as a program, for `make lint`, it fails on any warning of the C compiler that $CC names. A build
asks for no warnings, since each new compiler has new ones.
"""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TEMPLATE = ["Snakefile", "config.yaml", "workflow", "slurm", "envs", "scripts", "examples"]
OLDEST_GLIBC = 28
# Set to build for another processor, as scripts/for-aarch64 does.
CROSS_TARGET = os.environ.get("CARGO_BUILD_TARGET", "")

# The library defines the functions that fortified headers would replace with inline ones.
C_FLAGS = ["-O2", "-std=gnu11", "-fPIC", "-U_FORTIFY_SOURCE"]
# Programs do pass null to functions that glibc declares never to get one.
C_FLAGS += ["-fno-delete-null-pointer-checks", "-fno-semantic-interposition"]
LINK_FLAGS = ["-shared", "-static-libgcc", "-Wl,--gc-sections,--exclude-libs=ALL,--strip-debug"]
LINK_FLAGS += ["-Wl,-Bsymbolic-functions,-z,now,-z,defs,-z,noexecstack"]
# The recorder counts its own symbols in the older kind of hash table.
LINK_FLAGS += ["-Wl,--hash-style=both"]
# The store's codecs may run in a signal handler, so they get the library's own allocator.
OWN_MALLOC = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=free"


class NativeParts(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        parts = build(root / "native")
        included = {part: f"stoker/native/{part.name}" for part in parts}
        included |= {root / n: f"stoker/template/{n}" for n in TEMPLATE if (root / n).exists()}
        build_data["force_include"] |= {str(path): name for path, name in included.items()}
        build_data["pure_python"] = False
        machine = CROSS_TARGET.partition("-")[0] or platform.machine()
        build_data["tag"] = f"py3-none-manylinux_2_{glibc_needed(parts)}_{machine}"


def glibc_needed(parts: list[Path]) -> int:
    """The minor number of the oldest glibc that has every symbol version which they name."""
    named = (re.findall(rb"GLIBC_2\.(\d+)", part.read_bytes()) for part in parts)
    return max(OLDEST_GLIBC, *(int(minor) for minors in named for minor in minors))


def build(workspace: Path) -> list[Path]:
    """Return the native tool, the store's library and the recorder's."""
    if not shutil.which("cargo"):
        raise SystemExit("Building Stoker needs Rust's cargo. Install it, or use `make setup`.")
    target = workspace / "target"
    cargo = ["cargo", "build", "--release", "--locked", "--target-dir", str(target)]
    subprocess.run(cargo, cwd=workspace, check=True)
    release = target / CROSS_TARGET / "release"
    store = link_library(workspace / "preload", release / "libstoker.so", OWN_MALLOC)
    recorder = link_library(workspace / "recorder", release / "libstoker-recorder.so")
    return [release / "stoker-native", store, recorder]


def link_library(crate: Path, library: Path, *extra_flags: str) -> Path:
    """Cargo cannot export symbols that C defines, so the C compiler does the linking."""
    sources = [*crate.glob("libc/*.c"), *crate.parent.glob("interpose/libc/*.c")]
    inputs = [*sorted(sources), library.with_name(f"libstoker_{crate.name}.a")]
    # Each library that it names is mapped into every process of a job.
    needed = ["-ldl", "-lpthread", "-Wl,--as-needed", "-lm"]
    run_compiler(*LINK_FLAGS, *extra_flags, "-o", library, *inputs, *needed)
    return library


def run_compiler(*words: str | Path) -> None:
    for_target = os.environ.get(f"CC_{CROSS_TARGET.replace('-', '_')}")
    compiler = shlex.split(for_target or os.environ.get("CC", "cc"))
    if subprocess.run([*compiler, *C_FLAGS, *words], check=False).returncode:
        raise SystemExit(f"{compiler[0]} failed on Stoker's C files. Its messages are above.")


if __name__ == "__main__":
    # Some warnings come from the optimizer, so checking the syntax would not do.
    for source in sorted(Path(__file__).parent.glob("native/*/libc/*.c")):
        run_compiler("-Wall", "-Wextra", "-Werror", "-S", "-o", os.devnull, source)
