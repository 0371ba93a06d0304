"""Where Lustre and BeeGFS differ from a local disk, shown on stand-ins."""

import os
import shutil

import pytest
from running import ROOT, compile_client, stoker

LFS = """#!/bin/sh
case $1 in
getstripe) echo "$LAYOUT" ;;
setstripe) echo "$@" >"$0.call"; for folder; do :; done; ls -A "$folder" >"$0.found" ;;
esac
"""


@pytest.fixture
def beegfs(tmp_path):
    source = ROOT / "tests/store/clients/busy_renames.c"
    return {"LD_PRELOAD": compile_client(source, tmp_path, "-shared", "-fPIC")}


def test_a_partition_that_a_job_has_open_can_be_pruned(tmp_path, dataset, pack, beegfs):
    old = set(pack.glob("*.part"))
    shutil.rmtree(dataset)
    dataset.mkdir()
    (dataset / "other").write_text("other")
    with min(old).open("rb"):
        stoker("pack", dataset, "-o", pack, "--prune", "--allow-loss", env=beegfs)
    assert not old & set(pack.glob("*.part"))
    stoker("verify", pack, "--source", dataset)


def test_a_drain_replaces_a_file_that_is_being_read(tmp_path, beegfs):
    local, shared = tmp_path / "local", tmp_path / "shared"
    local.mkdir()

    def save(text):
        (local / "model.pt").write_text(text)
        stoker("drain", local, shared, "--settle=0", env=beegfs | {"SLURM_JOB_ID": 1})

    save("first")
    with (shared / "model.pt").open():
        save("second")
    assert (shared / "model.pt").read_text() == "second"
    assert (shared / ".stoker-drain/previous/model.pt").read_text() == "first"


@pytest.mark.parametrize(
    ("layout", "is_striped"),
    [
        ("stripe_count:  0 stripe_size:   0 pattern:        stripe_offset: -1", True),
        ("stripe_count:  1 stripe_size:   0 pattern:       raid0 stripe_offset: -1", False),
        ("stripe_count:  0 stripe_size:   0 pattern:  stripe_offset: -1 pool:  flash", False),
        ("  lcm_layout_gen:    0\n  lcm_mirror_count:  1\n      stripe_count:  0", False),
    ],
)
def test_a_pack_is_striped_unless_a_layout_was_chosen(tmp_path, dataset, layout, is_striped):
    lfs = tmp_path / "bin/lfs"
    lfs.parent.mkdir()
    lfs.write_text(LFS)
    lfs.chmod(0o755)
    env = {"PATH": f"{lfs.parent}:{os.environ['PATH']}", "LAYOUT": layout}
    stoker("pack", dataset, "-o", tmp_path / "pack", env=env)
    assert lfs.with_suffix(".call").exists() == is_striped
    if is_striped:
        wanted = f"setstripe -c 4 -S {4 << 20} {tmp_path}/pack/.draft-"
        assert lfs.with_suffix(".call").read_text().startswith(wanted)
        assert lfs.with_suffix(".found").read_text() == ""
