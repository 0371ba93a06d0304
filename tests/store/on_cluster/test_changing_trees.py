"""A job on two nodes follows its dataset through random changes, with the real folder as the oracle."""

import json

import pytest
import trees
from running import stoker

SCRIPT = """tree() {{ "$PYTHON" "$CLIENTS/changing_tree.py" "$PWD/tree" "$@"; }}
tree change {seed} 40 >before
(until [[ -s seen.0 && -s seen.1 ]]; do sleep 0.05; done
    tree change {seed}1 60 all >during; tail -n 1 during >last; mv last final.json) &
STOKER_RECHECK_MS=500 stoker run {options} --stats stats.json -- \
    srun "$PYTHON" "$CLIENTS/changing_tree.py" "$PWD/tree" watch
"""
WAYS = {
    "staged": "--mount tree.pack --local '$LOCAL_SCRATCH'",
    "shared": "--mount tree.pack",
    "cached": "--cache tree --local '$LOCAL_SCRATCH'",
}


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(3, 24))]
)
@pytest.mark.slow
def test_the_job_sees_the_launch_state_then_only_real_ones_and_then_the_last(spread, seed):
    tree = trees.random_tree(spread.folder / "tree", seed, 60, [*trees.SIZES, 1_500_000])
    trees.class_folders(tree, 2, 110, size=300)
    stoker("pack", tree, "-o", spread.folder / "tree.pack")
    outcome = spread.run(2, SCRIPT.format(seed=seed, options=list(WAYS.values())[seed % 3]))

    def states(name):
        return list(map(json.loads, (spread.folder / name).read_text().splitlines()))

    real = states("before")[-1:] + states("during")
    allowed = {json.dumps(fact) for state in real for fact in state.items()}
    for seen in (states("seen.0"), states("seen.1")):
        assert (seen[0], seen[-1]) == (real[0], real[-1])
        assert not {json.dumps(fact) for state in seen for fact in state.items()} - allowed
    assert outcome.total("served_bytes") + outcome.total("unserved_bytes") > 0
    assert seed % 3 == 1 or outcome.total("served_bytes") > outcome.total("shared_bytes")


def test_the_nodes_share_one_walk(spread):
    trees.class_folders(spread.folder / "tree", 8, 150, size=10)
    script = """sleep 0.1; stoker run --cache tree --local '$LOCAL_SCRATCH' --stats stats.json -- \
        srun --ntasks=12 --overcommit sh -c 'find tree -printf "%p %s\\n" | cksum'"""
    outcome = spread.run(3, script)
    assert (len(outcome.lines), len(set(outcome.lines))) == (12, 1)
    asked = [
        sum(node["cached"][key] for node in outcome.stats["nodes"]) for key in ("listings", "stats")
    ]
    assert 10 <= asked[0] <= 2 * 10
    assert 1200 <= asked[1] <= 1.2 * 1200
