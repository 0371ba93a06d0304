"""Packs of Python environments: their links, their bytecode, and keeping them current."""

import json
import os
import random
import shlex
import shutil
import sys

import pytest
import trees
from running import refusal, run, stoker, stoker_json
from wheels import wheel

VERSION = f"python{sys.version_info.major}.{sys.version_info.minor}"
# Fails the command if Python compiles a module of the environment, or tries to store one.
IMPORT_WITHOUT_COMPILING = """import sys
def watch(event, arguments):
    assert event != "compile" or not str(arguments[1]).startswith(sys.prefix), arguments[1]
sys.addaudithook(watch)
import tool.version
print(tool.version.NUMBER)"""


@pytest.fixture
def venv(software):
    run(sys.executable, "-m", "venv", "--without-pip", software.root)
    install(software, "1.0", {"tool/old.py": ""})
    return software


def install(venv, version, more_files=None, number=None):
    """Install a package with pip, but without bytecode, as uv does."""
    path = wheel(venv.root.parent, version, more_files, number)
    pip = [sys.executable, "-m", "pip", "--python", venv.root / "bin/python", "install"]
    run(*pip, "--no-index", "--no-compile", "--force-reinstall", path)


def packages(venv):
    return venv.root / "lib" / VERSION / "site-packages"


def repack(venv, *options):
    return stoker_json("pack", venv.root, "-o", venv.pack, *options)


def imported(venv):
    done = venv.run(venv.root / "bin/python", "-c", IMPORT_WITHOUT_COMPILING)
    assert "read-only" not in done.stderr
    return done.stdout.strip()


def import_and_warning(venv):
    done = venv.run(venv.root / "bin/python", "-c", "import tool.version as v; print(v.NUMBER)")
    assert "read-only" not in done.stderr
    said = done.stderr.splitlines()
    return done.stdout.strip(), next((it for it in said if "differs from its pack" in it), None)


def warning(venv):
    return import_and_warning(venv)[1]


def test_a_venv_works_at_its_own_path_after_it_is_gone(venv):
    script = f"""source {venv.root}/bin/activate
        python -c 'import sys; print(sys.executable, sys.base_prefix)'
        tool; readlink -f "$(command -v python)"; readlink {venv.root}/bin/python*"""
    expected = run("bash", "-ec", script, env={"PYTHONDONTWRITEBYTECODE": 1}).stdout
    assert expected.startswith(f"{venv.root}/bin/python ")
    venv.seal()
    assert venv.run("bash", "-ec", script).stdout == expected


def test_the_pack_has_bytecode_and_the_original_gets_none(venv):
    before = sorted(venv.root.rglob("*"))
    first = repack(venv)
    assert sorted(venv.root.rglob("*")) == before
    assert imported(venv) == "1.0"
    assert warning(venv) is None
    stoker("verify", venv.pack, "--source", venv.root)
    again = repack(venv)
    assert (again["id"], again["new_bytes"]) == (first["id"], 0)


def test_stale_bytecode_is_replaced_and_new_bytecode_is_no_difference(venv):
    run(venv.root / "bin/python", "-c", "import tool.version", env={"PYTHONDONTWRITEBYTECODE": ""})
    assert list(packages(venv).rglob("version.*.pyc"))
    (packages(venv) / "tool/version.py").write_text("NUMBER = 'edited'")
    repack(venv)
    assert imported(venv) == "edited"
    run(venv.root / "bin/python", "-O", "-m", "compileall", "-q", packages(venv), status=1)
    assert warning(venv) is None
    shutil.rmtree(packages(venv) / "tool/__pycache__")
    assert (warning(venv), repack(venv)["files"] > 0, imported(venv)) == (None, True, "edited")


def test_bytecode_that_the_pack_lacks_causes_no_complaint(venv):
    venv.seal()
    done = venv.run(venv.root / "bin/python", "-O", "-c", "import tool.version")
    assert "read-only" not in done.stderr


@pytest.mark.parametrize(("version", "files"), [("2.0", {}), ("1.0", {"tool/old.py": ""})])
def test_after_pip_install_the_run_names_a_repack_that_works(venv, version, files):
    repack(venv)
    install(venv, version, files, number=22.0)
    number, line = import_and_warning(venv)
    assert number == "22.0"
    run(*shlex.split(line.partition("A repack would pay: ")[2]))
    assert (warning(venv), imported(venv)) == (None, "22.0")


def test_an_edit_that_keeps_size_and_mtime_drops_the_packed_bytecode(venv):
    repack(venv)
    module = packages(venv) / "tool/version.py"
    before = module.stat()
    module.write_text("NUMBER = 7.0")
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert import_and_warning(venv)[0] == "7.0"


def test_a_purged_environment_does_not_replace_its_pack(venv):
    repack(venv)
    for path in packages(venv).rglob("*"):
        if path.is_file():
            path.unlink()
    assert "would lose" in refusal("stoker", "pack", venv.root, "-o", venv.pack)


def test_what_conda_has_removed_is_no_loss(software):
    record = json.dumps({"files": ["lib/libgone.so"]}).encode()
    files = {"conda-meta/history": b"1\n", "conda-meta/gone-1.json": record, "lib/libgone.so": b"x"}
    trees.write(software.root, files)
    repack(software)
    for name in list(files)[1:]:
        (software.root / name).unlink()
    assert "would lose" in refusal("stoker", "pack", software.root, "-o", software.pack)
    (software.root / "conda-meta/history").write_text("1\n2\n")
    assert repack(software)["files"] == 1


def test_a_repack_mends_damaged_bytecode(venv):
    repack(venv)
    for partition in venv.pack.glob("*.part"):
        os.truncate(partition, 1)
    repack(venv)
    stoker("verify", venv.pack)
    assert imported(venv) == "1.0"


def test_an_environment_whose_python_does_not_run_is_packed_with_a_warning(venv):
    (venv.root / "bin/python").unlink()
    (venv.root / "bin/python").symlink_to("/no/such/python")
    assert "gets no new bytecode" in stoker("pack", venv.root, "-o", venv.pack).stderr


def test_only_what_is_used_is_staged(venv, tmp_path):
    (large := packages(venv) / "large.so").write_bytes(random.Random(0).randbytes(20_000_000))
    venv.seal()
    # Reading in order must not bring in what follows either.
    command = ["sh", "-c", f"head --bytes=5000000 {large} | wc --bytes; sleep 1"]

    def staged_bytes(*options):
        venv.run(*command, options=[f"--stats={tmp_path / 'stats'}", *options])
        return json.loads((tmp_path / "stats").read_text())["nodes"][0]["staged_bytes"]

    assert 5_000_000 < staged_bytes() < 6_000_000
    assert staged_bytes("--stage-first") > 20_000_000


def test_an_environment_is_mounted_beside_a_cached_folder(venv, tmp_path):
    trees.write(data := tmp_path / "data", {"sample": b"cached"})
    script = venv.script(data / "read", f"#!{venv.root}/bin/python\nimport tool.version as v\n")
    with script.open("a") as file:
        file.write(f"print(v.NUMBER, open('{data}/sample').read())")
    venv.seal()
    done = venv.run(script, options=[f"--cache={data}", f"--stats={tmp_path / 'stats'}"])
    (node,) = json.loads((tmp_path / "stats").read_text())["nodes"]
    assert done.stdout == "1.0 cached\n"
    assert node["cached"]["reads"] >= 1
