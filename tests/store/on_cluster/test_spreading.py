"""A pack over several nodes' local storage."""

import json
import re

import pytest
from projects import Project
from running import on_cluster


def test_four_nodes_with_room_for_a_third_each_read_everything_without_the_shared_pack(spread):
    script = """cp -r "$PACK" "$SHARED_FS"; PACK=$SHARED_FS/pack
        staged --capacity "$THIRD" -- bash -c 'rm -r "$PACK"; check 3'"""
    outcome = spread.run(4, script, shared_fs=True)
    assert [host for host, *_ in outcome.checks] == ["n1", "n2", "n3", "n4"]
    for node in outcome.stats["nodes"]:
        assert node["staged_bytes"] <= spread.stored_bytes / 3
        assert (node["local_reads"] >= 20, node["remote_reads"] > 0, node["shared_reads"]) == (
            1,
            1,
            0,
        )
    assert outcome.total("shared_bytes") == spread.stored_bytes
    assert re.search(r"staged .* on 4 node.*% local, \d+% remote, 0% shared\.", outcome.said)


def test_sixty_four_nodes_read_the_shared_pack_once(spread):
    script = """staged --capacity "$THIRD" -- srun sh -c 'cd "$MOUNT"; md5sum */* | grep -c "^\\(.*\\)  .*/\\1"'"""
    outcome = spread.run(64, script, strict=False)
    assert outcome.lines == [str(spread.files)] * 64
    assert outcome.total("shared_bytes") <= 1.1 * spread.stored_bytes


def test_a_pack_that_fits_on_one_node_uses_no_network_and_the_headroom_is_printed(spread):
    outcome = spread.run(3, "staged --cold -- bash -c check")
    assert {node["staged_bytes"] for node in outcome.stats["nodes"]} == {spread.stored_bytes}
    assert (outcome.total("remote_reads"), outcome.total("shared_reads")) == (0, 0)
    assert (outcome.total("shared_bytes"), outcome.stats["cache"]) == (spread.stored_bytes, "cold")
    assert "80% of the free space" in outcome.said


def test_what_fits_nowhere_comes_from_the_shared_pack_and_the_notice_names_enough_nodes(spread):
    outcome = spread.run(2, """staged --capacity "$THIRD" -- bash -c check""")
    assert "Use 4 nodes to avoid that." in outcome.said
    # Small files go first: most reads are staged although a third of the bytes is not.
    assert 0 < outcome.total("shared_reads") < outcome.stats["reads"] / 10


def test_tmpfs_gets_half_of_the_jobs_memory(spread):
    script = (
        """salloc --quiet --mem=8M stoker run --mount "$PACK:$MOUNT" --local /dev/shm -- true"""
    )
    assert (
        "may use 4.19 MB a node, half of the job's memory"
        in spread.run(1, script, allocate=False).said
    )


def test_staging_from_every_task_is_refused_with_the_right_command(spread):
    script = """! srun stoker run --mount "$PACK:/m" --local '$LOCAL_SCRATCH' -- ls /m"""
    right = f"stoker run --mount {spread.folder}/pack:/m --local '$LOCAL_SCRATCH' -- srun ls /m"
    assert right in spread.run(2, script).said


def test_an_interface_can_be_named(spread):
    said = spread.run(2, "staged --interface eth0 -- true; ! staged --interface ib9 -- true").said
    assert said.count("there is no interface ib9") == 1


def test_two_jobs_on_one_node_do_not_disturb_each_other(spread):
    script = """staged --keep -- bash -c '
        sbatch --quiet --wait --nodes=2 --wrap "bash -c \\"staged -- true; stoker clean $LOCAL_SCRATCH\\""
        check'"""
    outcome = spread.run(2, script)
    assert outcome.total("local_reads") == outcome.stats["reads"] > 0


@pytest.mark.slow
def test_horovod_gets_the_same_weights_from_a_spread_pack(tmp_path):
    project = Project.create(tmp_path / "project")
    overlay = {
        "datasets": {"mnist": {"partition_size": "64K", "codec": "none"}},
        "workloads": {"digits": {"epochs": 1}},
        "scaling": {"nodes": 4, "capacity": "950K", "repeats": 1},
    }
    (project.folder / "overlay.yaml").write_text(json.dumps(overlay))
    sweep = ["snakemake", "--cores=1", "scaling_sweep", "--configfile=overlay.yaml"]
    on_cluster(4, "salloc", "--nodes=4", *sweep, cwd=project.folder)
    shared, store = project.records("slurm")
    assert len({note["weights"] for note in shared["notes"] + store["notes"]}) == 1
    assert all(node["remote_reads"] > node["local_reads"] > 0 for node in store["store"])
    assert not any(node["shared_reads"] for node in store["store"])
