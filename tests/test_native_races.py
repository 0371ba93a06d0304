"""The Rust tests of the lock-free structures, under ThreadSanitizer."""

import platform
import re

import pytest
from running import ROOT, run

FLAGS = "-Zsanitizer=thread -Cunsafe-allow-abi-mismatch=sanitizer"
# Otherwise the free list's 128-bit exchange is assembly, which the sanitizer cannot see.
FLAGS += " --cfg portable_atomic_sanitize_thread -Ctarget-feature=+cmpxchg16b"


@pytest.mark.long
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are those of x86")
@pytest.mark.parametrize(
    ("crate", "tests"),
    [
        ("protocol", "datasets::"),
        ("preload", "sys::"),
        ("node", "staged_file"),
        ("node", "table::"),
    ],
)
def test_threads_share_no_memory_without_order(crate, tests):
    cargo = ["cargo", "test", "--locked", "--lib", f"--package=stoker-{crate}"]
    cargo += ["--target=x86_64-unknown-linux-gnu", "--target-dir=target/tsan"]
    env = {"RUSTC_BOOTSTRAP": 1, "RUSTFLAGS": FLAGS}
    env |= {"TSAN_OPTIONS": f"suppressions='{ROOT}/native/tsan.supp'"}
    said = run(*cargo, tests, "--", "--test-threads=1", cwd=ROOT / "native", env=env, timeout=1800)
    assert re.search(r"result: ok\. [1-9]\d* passed", said.stdout)
