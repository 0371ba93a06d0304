"""A library's constructor, which runs before that of Stoker's library, sees what `main` would."""

import os
from pathlib import Path

import pytest
from running import compile_client, quoted, run, stoker

EARLY = Path(__file__).parent / "clients/early.c"
TARGETS = dict.fromkeys(["open", "syscall", "threads", "fopen", "stat"], "seven")
TARGETS |= dict.fromkeys(["dlopen", "dlmopen"], "plugin.so")
TARGETS |= dict.fromkeys(["exec", "spawn"], "script")


@pytest.fixture
def early(tmp_path):
    """Returns the shell command with which a constructor makes one call."""
    library = compile_client(EARLY, tmp_path, "-shared", "-fPIC", "-ldl", "-pthread")
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    program = compile_client(tmp_path / "main.c", tmp_path, "-Wl,--no-as-needed", library)
    return lambda call, target: quoted("env", f"CALL={call}", f"TARGET={target}", program)


@pytest.mark.usefixtures("_or_cached")
def test_every_kind_of_call_finds_a_packed_file(software, early):
    software.library("plugin.so", "top", 7)
    software.script("seven", "7 bytes")
    software.script("script", f"#!/bin/sh\nhead -c1 {software.root}/seven; echo")
    script = "\n".join(early(call, software.root / name) for call, name in TARGETS.items())
    assert run("sh", "-ec", script).stdout == "7\n" * len(TARGETS)
    software.seal()
    assert software.run("sh", "-ec", script).stdout == "7\n" * len(TARGETS)


def test_the_cache_serves_its_reads_and_learns_of_its_writes(early, tmp_path):
    (file := tmp_path / "data/digit").parent.mkdir()
    file.write_text("7")
    os.utime(file, (1, 1))
    script = f"{early('open', file)}; cat {file}; echo; {early('write', file)}; cat {file}"
    cached = ["run", f"--cache={file.parent}", f"--local={tmp_path / 'local'}", "sh", "-ec"]
    assert " in 1 read" in stoker(*cached, early("open", file)).stderr
    assert stoker(*cached, script).stdout == "7\n7\n1\n8"
