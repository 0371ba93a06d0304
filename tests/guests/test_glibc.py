"""The installed wheel runs on the oldest glibc that it names, and on a new one."""

import platform
import sys
from pathlib import Path

import pytest
from running import ROOT, in_mount_namespace, python, require, run

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="it replaces x86's loader"),
]
ENVIRONMENTS = {"2.28": "workflow", "2.39": "glibc"}
# Those that need no program but the ones of envs/glibc.yaml.
TESTS = [
    "tests/oracle/test_check.py::test_all_pass_on_a_file_system_without_links_or_attributes",
    "tests/store/test_newer_calls.py",
    "tests/store/test_clients.py::test_c_and_cpp_clients_agree",
    "tests/store/cache/test_cached_clients.py::test_random_calls_and_writes_match_the_real_folder",
    "tests/store/buffer/test_buffered_calls.py::test_random_writes_on_one_node",
    "tests/store/programs/test_exec.py::test_a_real_script_or_link_may_lead_to_a_packed_program",
    "tests/store/programs/test_libraries.py::test_any_chain_of_libraries_loads_as_it_did_before_it_was_packed",
    "tests/analysis/recorder/test_counts.py::test_random_calls_are_counted_and_traced_exactly",
    "tests/analysis/recorder/test_counts.py::test_reads_that_the_store_serves_are_seen",
]
# It tries pidfd_spawn, and counts on glibc for execveat.
WAYS_TO_START = "tests/store/programs/test_exec.py::test_every_way_to_start_every_kind_of_file_ends_as_for_real_files"


@pytest.fixture(params=ENVIRONMENTS)
def version(request):
    return request.param


@pytest.fixture
def on_that_glibc(version, tmp_path):
    """The words that run a command with that glibc in place of this machine's, for all programs."""
    tools = (ROOT / ".envs/glibc/bin").resolve()
    require(tools.exists(), "The new glibc is missing. Run `scripts/setup glibc`.")
    (programs := tmp_path / "bin").mkdir()
    for program in tools.iterdir():
        (programs / program.name).symlink_to(program)
    (programs / "sh").symlink_to("bash")
    sysroot = ROOT / ".envs" / ENVIRONMENTS[version] / "x86_64-conda-linux-gnu/sysroot"
    # Without its cache, the loader looks beside itself. After that, no program of ours can start.
    binds = {"/dev/null": "/etc/ld.so.cache", sysroot / "lib64": "/lib64", programs: "/usr/bin"}
    rows = (f"{escaped(source)} {escaped(target)} none bind\n" for source, target in binds.items())
    (tmp_path / "fstab").write_text("".join(rows))
    return in_mount_namespace('mount --all --fstab "$1"; shift; exec "$@"', tmp_path / "fstab")


def escaped(path):
    return str(Path(path).resolve()).replace(" ", r"\040")


def test_programs_get_the_real_folders_results(version, on_that_glibc, tmp_path):
    found = run(*on_that_glibc, *python("import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"))
    assert found.stdout == f"glibc {version}\n"
    inner = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'inner'}", *TESTS]
    inner += [WAYS_TO_START] * (version != "2.28")
    print(run(*on_that_glibc, *inner, cwd=ROOT, timeout=1800).stdout)
