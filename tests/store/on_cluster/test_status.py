"""`stoker status`, from the head node, which no job runs on."""

import json

import pytest

JOB = """cat >job <<'END'
#!/bin/bash
stoker run --mount "$PACK:$MOUNT" --local '$LOCAL_SCRATCH' --capacity "$((2 * THIRD))" --stage-first \\
    -- bash -c 'srun cat "$MOUNT"/*/* >/dev/null; touch running; until [[ -e enough ]]; do sleep 0.1; done'
END
job=$(sbatch --parsable --nodes=3 --time=5 --output=/dev/null job)
until [[ -e running ]]; do sleep 0.1; done
"""
END = """
touch enough; while [[ $(squeue --noheader) ]]; do sleep 0.2; done
"""


@pytest.mark.slow
def test_it_shows_a_running_job_and_then_its_nodes_in_trouble(spread):
    script = """stoker status --json "$job"; stoker status
        kill -KILL "$(agent_of n2)"; kill -STOP "$(agent_of n3)"
        stoker status --json "$job"; kill -CONT "$(agent_of n3)" """
    first, *text, last = spread.run(3, JOB + script + END, allocate=False).lines
    (well,), (struck,) = (json.loads(line)["runs"] for line in (first, last))
    data_bytes = sum(path.stat().st_size for path in spread.folder.glob("source/*/*"))
    assert (well["phase"], well["node_count"], well["trouble"]) == ("running", 3, [])
    assert (well["served_share"], well["served_bytes"]) == (1, 3 * data_bytes)
    assert well["shared_bytes"] == spread.stored_bytes < well["staged_bytes"] <= well["room_bytes"]
    assert text[0].startswith(f"Job {well['job']}: running on 3 nodes")
    assert "  trouble  none" in text
    causes = {one["host"]: one["cause"] for one in struck["trouble"]}
    assert (causes.keys(), "died" in causes["n2"], "silent" in causes["n3"]) == ({"n2", "n3"}, 1, 1)


def test_it_says_why_a_job_cannot_be_watched(spread):
    script = """why() { ! "$@" 2>&1; }
        why stoker status 999; why stoker status 'a;b'
        why stoker status "$(sbatch --parsable --hold --output=/dev/null --wrap=true)"
        plain=$(sbatch --parsable --output=/dev/null --wrap='touch begun; sleep 60')
        until [[ -e begun ]]; do sleep 0.1; done
        why stoker status "$plain"; stoker status; scancel --me"""
    lines = spread.run(1, script, allocate=False).lines
    causes = ["no job 999", "not a job's id", "is pending", "has no `stoker run`", "You have no"]
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def test_the_tasks_of_an_array_and_the_runs_of_a_task_are_told_apart(spread):
    script = """cat >job <<'END'
#!/bin/bash
for option in --mount="$PACK:$MOUNT" --cache=source; do
    stoker run "$option" -- sh -c 'mktemp begun.XXX; until [ -e enough ]; do sleep 0.1; done' &
done
wait
END
        job=$(sbatch --parsable --array=1-2 --output=/dev/null job)
        until [[ $(ls begun.* 2>/dev/null | wc -l) == 4 ]]; do sleep 0.1; done
        stoker status --json "${job}_1"; stoker status --json "$job" """
    one, both = (
        json.loads(line)["runs"] for line in spread.run(2, script + END, allocate=False).lines
    )
    assert sorted(run["folders"][0].split()[0] for run in one) == ["--cache", "--mount"]
    assert [run["job"] for run in one] == ["1_1"] * 2
    assert sorted(run["job"] for run in both) == ["1_1", "1_1", "1_2", "1_2"]


def test_under_salloc_it_finds_the_leader_on_the_login_node(spread):
    outcome = spread.run(2, "staged -- stoker status --json")
    (run,) = json.loads(outcome.lines[0])["runs"]
    assert (run["node_count"], run["complete"], run["served_share"]) == (2, True, None)
