"""A job starts before its pack is staged."""

import pytest


def test_a_short_job_neither_waits_for_the_pack_nor_fetches_all_of_it(spread):
    script = """tc qdisc replace dev br0 root tbf rate 4mbit burst 32kb latency 200ms
        staged -- sh -c 'cat "$MOUNT"/val/* | wc -c'"""
    outcome = spread.run(2, script, fetching=True)
    assert (outcome.lines, outcome.stats["complete"]) == (["10000"], False)
    assert outcome.total("shared_bytes") < spread.stored_bytes / 2


@pytest.mark.slow
def test_readers_and_the_fill_together_read_the_shared_pack_once(spread):
    outcome = spread.run(4, "staged -- bash -c 'check 3'", fetching=True)
    assert (len(outcome.checks), outcome.total("shared_reads")) == (4, 0)
    assert outcome.total("waited_reads") > 0
    assert outcome.total("shared_bytes") == spread.stored_bytes


@pytest.mark.parametrize(("folder", "are_samples"), [("train", True), ("val", False)])
@pytest.mark.slow
def test_a_reader_asks_the_owner_for_a_sample_and_its_agent_for_a_broadcast_file(
    spread, folder, are_samples
):
    script = f"""staged -- srun sh -c 'cat "$MOUNT"/{folder}/* >/dev/null'"""
    outcome = spread.run(4, script, fetching=True)
    assert outcome.total("local_reads") > 0
    assert (outcome.total("remote_reads") > 0) == are_samples


@pytest.mark.slow
def test_keep_finishes_staging_after_the_command(spread):
    outcome = spread.run(2, "staged --keep -- true; stoker clean '$LOCAL_SCRATCH'", fetching=True)
    assert outcome.total("staged_bytes") == 2 * spread.stored_bytes


def test_nothing_is_staged_on_a_network_file_system(spread):
    script = """staged --local "$SHARED_FS/scratch" -- bash -c '
        check; find "$SHARED_FS" -path "*/scratch/*" | wc -l'"""
    outcome = spread.run(2, script, shared_fs=True)
    assert (len(outcome.checks), outcome.lines[-1], outcome.total("staged_bytes")) == (2, "0", 0)
    assert outcome.said.count("is on a network file system") == 1


def test_a_pack_may_have_more_partitions_than_a_process_has_descriptors(spread):
    script = """stoker pack source -o many --partition-size 4K >/dev/null
        (($(ls many | wc -l) > 1000)); PACK=$PWD/many
        ulimit -n 256; staged --capacity "$((2 * THIRD))" -- bash -c check"""
    outcome = spread.run(2, script)
    assert (len(outcome.checks), outcome.total("shared_reads")) == (2, 0)
