"""A job gets the right bytes whatever happens to the store, and leaves nothing."""

import pytest

NOTHING_RUNS = """
for _ in {1..100}; do pgrep --exact 'stoker-(native|leader)' >/dev/null || exit 0; sleep 0.2; done
exit 1"""

FAULTS = {
    "killed": 'kill -KILL "$(agent_of n2)"',
    "stopped": 'kill -STOP "$(agent_of n2)"',
    # Frames from n1 to n2 go to an address that nobody has.
    "link cut": """on n1 ip neighbour replace "$(getent hosts n2 | cut -d" " -f1)" \\
        lladdr 02:00:00:00:00:99 dev eth0 nud permanent""",
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_a_dead_peer_costs_one_short_wait(spread, fault, fetching):
    script = f"""staged --capacity "$THIRD" -- bash -c '{FAULTS[fault]}; check; check'"""
    outcome = spread.run(4, script + NOTHING_RUNS, fetching=fetching)
    assert len(outcome.checks) == 8
    assert (outcome.total("waited_reads") > 0) == fetching
    for host in ("n1", "n2", "n3", "n4"):
        stalls = [s for name, _, stalls in outcome.checks if name == host for s in stalls]
        assert len(stalls) <= 1
        assert sum(stalls) < 5
    assert "n2 does not answer" in outcome.said
    assert outcome.stats["lost_hosts"] == ([] if fault == "link cut" else ["n2"])


@pytest.mark.slow
def test_a_slow_peer_is_given_up(spread, fetching):
    script = """staged --capacity "$((2 * THIRD))" -- bash -c '
        on n2 tc qdisc add dev eth0 root tbf rate 200kbit burst 16k latency 200ms
        timeout 60 srun --nodes=1 --ntasks=1 --nodelist=n1 "$PYTHON" "$CLIENTS/check_files.py" "$MOUNT"
        sleep 4  # A peer that is well again by its first retry is not named.
        on n2 tc qdisc del dev eth0 root'"""
    outcome = spread.run(2, script, fetching=fetching)
    assert len(outcome.checks) == 1
    assert "n2 does not answer in time" in outcome.said


@pytest.mark.slow
def test_a_peer_that_was_only_busy_is_taken_back(spread):
    script = """staged --capacity "$THIRD" -- bash -c 'agent=$(agent_of n2); kill -STOP "$agent"
        srun --nodes=1 --ntasks=1 --nodelist=n1 cat "$MOUNT"/train/* >/dev/null
        kill -CONT "$agent"; sleep 8'"""
    outcome = spread.run(4, script)
    first = outcome.stats["nodes"][0]
    assert (first["switches"], first["unreachable"]) == ({"peer_down": 1, "peer_up": 1}, [])
    assert outcome.stats["lost_hosts"] == []


def test_a_job_survives_its_leader(spread):
    script = """staged --capacity "$THIRD" -- bash -c 'pkill -KILL --exact stoker-leader; check'"""
    outcome = spread.run(2, script + NOTHING_RUNS)
    assert len(outcome.checks) == 2 and "leader was killed" in outcome.said


@pytest.mark.slow
def test_one_node_reads_the_shared_pack_in_place_of_a_dead_peer(spread):
    def shared_bytes(command):
        outcome = spread.run(
            6, f"""staged --capacity "$((THIRD * 6 / 10))" -- bash -c '{command}'"""
        )
        return {node["host"]: node["shared_bytes"] for node in outcome.stats["nodes"]}

    calm, struck = shared_bytes("check"), shared_bytes('kill -KILL "$(agent_of n2)"; check')
    assert [host for host in struck if struck[host] > calm[host]] == ["n3"]


def test_a_replica_comes_before_the_shared_pack(spread, fetching):
    script = (
        """staged --capacity "$((2 * THIRD))" -- bash -c 'kill -KILL "$(agent_of n2)"; check'"""
    )
    outcome = spread.run(4, script, fetching=fetching)
    assert (outcome.total("remote_reads") > 0, outcome.total("shared_reads")) == (True, 0)


def test_damage_on_a_peer_is_noticed_by_its_readers(spread, fetching):
    script = """staged --capacity "$THIRD" -- bash -c '
        until "$PYTHON" "$CLIENTS/spoil.py" "$PACK" "$CLUSTER_STATE"/n2/local; do sleep 0.05; done
        srun --nodes=1 --ntasks=1 --nodelist=n1 "$PYTHON" "$CLIENTS/check_files.py" "$MOUNT"'"""
    outcome = spread.run(4, script, fetching=fetching)
    assert len(outcome.checks) == 1
    assert "a peer sent damaged data" in outcome.said


def test_kept_partitions_are_verified_reused_and_removed(spread, fetching):
    script = """staged --capacity "$THIRD" --keep -- true
        parts=("$CLUSTER_STATE"/n2/local/stoker-kept-*/*)
        printf X | dd of="${parts[0]}" bs=1 seek=99 conv=notrunc status=none
        staged --capacity "$THIRD" -- bash -c check
        stoker clean '$LOCAL_SCRATCH'"""
    outcome = spread.run(4, script, fetching=fetching)
    assert "on n2: a kept partition was damaged" in outcome.said
    assert outcome.total("shared_bytes") < 400_000
    assert outcome.total("reused_bytes") > 0.9 * spread.stored_bytes


def test_a_disk_that_fills_during_staging(spread, fetching):
    # n2 has measured its room when its disk fills, since all wait for the node that starts late.
    script = """on n2 mount -t tmpfs -o size=20m none "$LOCAL_SCRATCH"
        printf '#!/bin/sh\\nwhile [ "$(uname -n)" = n4 ] && [ ! -e %s/go ]; do sleep 0.1; done' "$PWD" >late
        chmod +x late
        SLURM_TASK_PROLOG=$PWD/late staged --capacity "$THIRD" -- bash -c check &
        until on n2 sh -c 'ls "$LOCAL_SCRATCH"/*/counters' &>/dev/null; do sleep 0.1; done; sleep 1
        on n2 fallocate --length 19m "$LOCAL_SCRATCH/other"; touch go
        wait $!; on n2 ls "$LOCAL_SCRATCH" """
    outcome = spread.run(4, script, fetching=fetching, strict=False)
    assert (len(outcome.checks), outcome.lines[-1]) == (4, "other")
    assert "No space left on device" in outcome.said


def test_strangers_get_nothing_and_starve_no_reader(spread, fetching):
    script = """staged --capacity "$THIRD" -- bash -c \\
        '"$PYTHON" "$CLIENTS/pester.py" "$CLUSTER_STATE"/n1/local bash -c check'"""
    outcome = spread.run(4, script, fetching=fetching)
    assert [stalls for *_, stalls in outcome.checks] == [[]] * 4
    assert (outcome.total("shared_reads"), outcome.stats["lost_hosts"]) == (0, [])


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ("touch fail", "FAILED 3:0"),
        ("scancel --batch --signal=USR1 $job", "FAILED 10:0"),
        ("scancel $job", "CANCELLED"),
        ("scontrol update JobId=$job EndTime=now+1", "TIMEOUT"),
    ],
)
@pytest.mark.slow
def test_however_a_job_ends_nothing_remains(spread, ending, state):
    script = f"""cat >job <<'END'
#!/bin/bash
exec stoker run --mount "$PACK:$MOUNT" --local '$LOCAL_SCRATCH' --capacity "$THIRD" -- bash -c '
    trap "exit 10" USR1; check; touch running; until [[ -e fail ]]; do sleep 0.1; done; exit 3'
END
        job=$(sbatch --parsable --nodes=4 --time=5 job)
        until [[ -e running ]]; do sleep 0.1; done
        {ending}
        while [[ $(squeue --noheader) ]]; do sleep 0.2; done
        scontrol show job "$job" | grep -oP '(JobState|ExitCode)=\\K\\S+' | xargs"""
    assert spread.run(4, script + NOTHING_RUNS, allocate=False).lines[-1].startswith(state)
