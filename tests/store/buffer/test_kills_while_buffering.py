"""Whatever dies, the folder is left in a state that the job passed through."""

import json
import random
import re
import shutil
import sys
from pathlib import Path

import pytest
import second_jobs
from running import on_cluster, quoted

SAVER = [sys.executable, Path(__file__).parent / "clients/saver.py"]
# Every process that this names belongs to the test's own cluster.
SCRIPT = f"""set -u
{second_jobs.SHELL_FUNCTIONS}
on() {{ pgrep --ns "$(<"$CLUSTER_STATE/$1/pid")" --nslist uts "${{@:2}}"; }}
trial() {{
    mkdir -p "$1/run"
    start_second "$1/run"
    stoker run --buffer "$1/run" --local '$LOCAL_SCRATCH' -- \\
        srun {quoted(*SAVER)} "$1/run" "$1/record" 2>"$1/log" &
    until [[ -s $1/record ]] || ! kill -0 $!; do sleep 0.01; done
    sleep "$4"
    case $2 in
    rank) kill -KILL $(on "$3" -f saver.py) ;;
    agent) kill -KILL $(on "$3" -x stoker-native) ;;
    node) kill -KILL $(on "$3" -x stoker-native) $(on "$3" -f saver.py)
          rm -rf "$CLUSTER_STATE/$3/local"/* ;;
    run) kill -KILL $! $(pgrep -P $! | xargs -I@ sh -c 'echo @; pgrep -P @') ;;
    esac
    started=$SECONDS
    # A node that is lost with nothing buffered does not stop the order, so the job is ended.
    [[ $2 != agent ]] || {{ sleep 1; kill -KILL $(on n1 -f saver.py); }} 2>/dev/null
    wait $!
    echo "$? $((SECONDS - started))" >"$1/ending"
    stop_second "$1/run"
    while pgrep -f saver.py >/dev/null || pgrep -x stoker-native >/dev/null; do sleep 0.05; done
    rm -rf "$CLUSTER_STATE"/n*/local/*
}}
"""


def states(record):
    """Yield the tree after each recorded call, with None for a folder."""
    tree = {}
    yield {}
    for verb, name, argument in map(json.loads, record.read_text().splitlines()):
        if verb == "rename":
            tree = {re.sub(f"^{name}(?=/|$)", argument, path): it for path, it in tree.items()}
        elif verb in ("unlink", "rmdir"):
            del tree[name]
        else:
            tree[name] = argument and tuple(argument)
        yield dict(tree)


def is_state(found, state, cut=None):
    """Only claims run ahead, which are folders here. The file that was being written may be `cut`
    short, as without Stoker."""
    ahead = found.keys() - state.keys()
    if not state.keys() <= found.keys() or any(found[name] is not None for name in ahead):
        return False
    whole = {name: content and content[0] * content[1] for name, content in state.items()}
    return all(found[n] == it or (n == cut and it.startswith(found[n])) for n, it in whole.items())


def check(folder):
    second_jobs.check_and_remove(folder / "run")
    paths = (path for path in (folder / "run").rglob("*") if ".stoker-draft-" not in path.name)
    found = {
        str(p.relative_to(folder / "run")): p.read_text() if p.is_file() else None for p in paths
    }
    calls = list(map(json.loads, (folder / "record").read_text().splitlines()))
    cuts = [None, *(name if verb == "write" else None for verb, name, _ in calls)]
    passed = list(states(folder / "record"))
    reached = [n for n, state in enumerate(passed) if is_state(found, state, cuts[n])]
    log = (folder / "log").read_text()
    assert reached, f"{folder}: {sorted(found)}\n{log}"
    for name in re.findall(r"/run/(\S+) \(.*\) is durable", log):
        assert any(name in state for state in passed[: reached[-1] + 1]), f"{folder}\n{log}"
    status, seconds = map(int, (folder / "ending").read_text().split())
    assert (status != 0, seconds < 60) == (True, True)
    shutil.rmtree(folder / "run")
    return reached[-1], len(calls)


@pytest.mark.parametrize("kills", [4, pytest.param(200, marks=pytest.mark.long)])
def test_the_folder_is_a_state_that_the_job_passed_through(tmp_path, kills):
    rng, kinds = random.Random(kills), ["rank", "agent", "node", "run"]
    trials = [
        f"trial {tmp_path}/{n} {kinds[n % 4]} {rng.choice(['n1', 'n2'])} {rng.uniform(0.05, 0.6):.3f}"
        for n in range(kills)
    ]
    (tmp_path / "script").write_text(SCRIPT + "\n".join(trials))
    on_cluster(2, "salloc", "-Q", "-N2", "bash", tmp_path / "script", strict=False, timeout=3000)
    outcomes = [check(tmp_path / str(n)) for n in range(kills)]
    assert any(reached > 0 for reached, _ in outcomes)
    assert all(reached >= made - 1 for reached, made in outcomes[::4])
