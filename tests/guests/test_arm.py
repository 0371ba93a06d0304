"""The Arm wheel and the native tests run on an emulated aarch64 machine."""

import base64
import io
import json
import platform
import re
import tarfile

import pytest
from profiles import CLIENTS, counts
from running import ROOT, in_guest, quoted, run, stoker

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the cross-compilers run on x86"),
]
FOR_ARM = ROOT / "scripts/for-aarch64"
ANY_PROCESS = "tests/store/test_any_process.py"
# These reach the assembly, the layouts of structures, the loader and the size of a stack.
ORDINARY_TESTS = {
    "libc": [
        "tests/store/cache/test_cached_clients.py::test_c_and_cpp_clients_agree[libc_calls.c-flags0]",
        f"{ANY_PROCESS}::test_a_handler_may_interrupt_any_call[staged-zstd-3]",
        f"{ANY_PROCESS}::test_calls_take_little_stack_and_never_the_programs_malloc[staged-zstd]",
        "tests/store/test_newer_calls.py::test_a_child_starts_as_it_would_in_the_real_folder[spawn-snapshot]",
    ],
    "programs": [
        "tests/store/programs/test_exec.py::test_every_way_to_start_every_kind_of_file_ends_as_for_real_files[packed]",
        "tests/store/programs/test_libraries.py::test_a_real_caller_keeps_its_own_runpath",
        "tests/store/programs/test_libraries.py::test_any_chain_of_libraries_loads_as_it_did_before_it_was_packed[cached-0]",
    ],
}


@pytest.fixture(scope="module", autouse=True)
def _guest():
    check = run(ROOT / "scripts/test-guest", "arm", "--check", status=None)
    if check.returncode and "make arm-guest" not in check.stderr:
        pytest.skip(check.stderr.strip())
    assert "warning:" not in run("make", "arm-guest", cwd=ROOT, timeout=3600).stderr


def test_the_native_tests_pass():
    build = ["cargo", "test", "--locked", "--no-run", "--message-format=json"]
    without_symbols = {"CARGO_PROFILE_DEV_DEBUG": "0"}
    built = run(FOR_ARM, *build, cwd=ROOT / "native", env=without_symbols, timeout=3600).stdout
    artifacts = [it for it in map(json.loads, built.splitlines()) if it.get("executable")]
    # The simulation has no code that depends on the processor, and takes too long here.
    tests = [
        quoted(it["executable"], "--skip=simulation") for it in artifacts if it["profile"]["test"]
    ]
    done = in_guest("arm", "sh", "-ec", "\n".join(tests))
    assert sum(map(int, re.findall(r"test result: ok. (\d+) passed", done.stdout))) >= 50


def test_jobs_get_the_plain_folders_results():
    names = ["cache", "packs", "mount", "buffer"]
    script = 'echo "$(uname -m) $(getconf PAGESIZE)"; stoker check "$TMPDIR" --calls=400 "$@"'
    done = in_guest("arm", "sh", "-ec", script, "check", *(f"--only={name}" for name in names))
    machine, *rows = done.stdout.splitlines()
    assert machine == "aarch64 16384"
    assert [row.split()[:2] for row in rows] == [["ok", name] for name in ("folder", *names)], rows


@pytest.mark.parametrize("subject", ORDINARY_TESTS)
def test_what_depends_on_the_processor_works(subject):
    words = ["python3", "-m", "pytest", "-q", "-p", "no:cacheprovider", *ORDINARY_TESTS[subject]]
    print(in_guest("arm", *words, cwd=ROOT).stdout)


def test_a_profile_counts_exactly_and_is_converted_on_another_machine(tmp_path):
    script = """mkdir /tmp/files profile; stoker profile --out profile -- python3 "$0" /tmp/files 7 >truth
        tar -c profile truth | base64"""
    done = in_guest("arm", "sh", "-ec", script, CLIENTS / "random_io.py", cwd=tmp_path)
    assert "stoker profile --convert" in done.stderr
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(done.stdout))) as archive:
        archive.extractall(tmp_path, filter="data")
    stoker("profile", "--convert", "--out", tmp_path / "profile")
    truth = json.loads((tmp_path / "truth").read_text())
    found = {str(name): it for name, it in counts(tmp_path / "profile", "/tmp/files").items()}
    assert len(truth) > 1
    assert {name: {key: it[key] for key in truth[name]} for name, it in found.items()} == truth
