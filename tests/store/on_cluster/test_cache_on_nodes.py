"""`--cache` over several nodes."""

import hashlib
import json
import random

import pytest
import trees
from running import frameworks_python, quoted

# Unless a file's mtime is set, MooseFS publishes it about a second after `close`. Nodes would then
# see two versions of the file, and the counts of bytes would vary.
CACHED = """cp -r --preserve=timestamps source "$SHARED_FS/data"; export MOUNT=$SHARED_FS/data
# A file is not cached within the second of its last change.
sleep 1.1
cached() { stoker run --cache "$MOUNT" --local '$LOCAL_SCRATCH' --stats stats.json "$@"; }
"""
# One file of many stripes, which `check` also reads.
WITH_LARGE_FILE = """head -c 40M /dev/urandom >large
mv large "source/train/$(md5sum <large | cut -c-32)"
"""


def run_cached(spread, nodes, script, **options):
    spread.files += 1
    return spread.run(nodes, WITH_LARGE_FILE + CACHED + script, shared_fs=True, **options)


def cached_total(outcome, key):
    return sum(node["cached"][key] for node in outcome.stats["nodes"])


def source_bytes(spread):
    return sum(path.stat().st_size for path in spread.folder.glob("source/*/*"))


@pytest.mark.slow
def test_each_byte_is_fetched_once_for_all_nodes(spread):
    outcome = run_cached(spread, 3, "cached -- bash -c 'check 2; check'")
    assert (len(outcome.checks), cached_total(outcome, "bypasses")) == (6, 0)
    assert cached_total(outcome, "fetched_bytes") == source_bytes(spread)
    assert "served 100% of" in outcome.said


@pytest.mark.slow
def test_a_starved_first_epoch_is_read_first_hand_and_still_fills_the_cache(spread):
    contents = (random.Random(seed).randbytes(1 + seed * 37 % 9000) for seed in range(2000))
    files = {f"many/{hashlib.md5(content).hexdigest()}": content for content in contents}
    trees.write(spread.folder / "source", files)
    changed = [name.removeprefix("many/") for name in files][:10]
    script = f"""tc qdisc replace dev br0 root tbf rate 32mbit burst 32kb latency 200ms
        cached -- bash -ec 'epoch() {{ srun "$PYTHON" "$CLIENTS/read_shard.py" "$MOUNT" "$1"; }}
            epoch 1; epoch 2; echo changed
            (cd "$MOUNT/many"; echo new | tee {" ".join(changed)} >/dev/null); sleep 1.1; epoch 3'
    """
    outcome = spread.run(2, CACHED + script, shared_fs=True)
    assert (outcome.lines[0], sorted(outcome.lines[1:])) == ("changed", sorted(changed))
    assert cached_total(outcome, "first_hand_bytes") > source_bytes(spread) / 3
    assert 1 <= cached_total(outcome, "fetched_bytes") / source_bytes(spread) <= 1.15


@pytest.mark.slow
def test_data_that_fits_no_single_node_is_spread(spread):
    outcome = run_cached(spread, 3, "cached --capacity 28M -- bash -c 'check; check'")
    assert (len(outcome.checks), cached_total(outcome, "bypasses")) == (6, 0)
    assert cached_total(outcome, "fetched_bytes") == source_bytes(spread)


@pytest.mark.slow
def test_nodes_that_map_one_file_fetch_it_once(spread):
    script = """cat >map.py <<'END'
import hashlib, mmap, pathlib, sys
path = max(pathlib.Path(sys.argv[1]).glob("*/*"), key=lambda path: path.stat().st_size)
with path.open() as file:
    print(hashlib.md5(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)).hexdigest() == path.name)
END
cached -- srun "$PYTHON" map.py "$MOUNT"
"""
    outcome = run_cached(spread, 3, script)
    assert outcome.lines == ["True"] * 3
    assert cached_total(outcome, "fetched_bytes") == 40 << 20


@pytest.mark.slow
def test_a_write_on_one_node_is_seen_on_all(spread):
    script = """cd "$MOUNT"; echo old >small; head -c 3M /dev/zero >large; touch small large
        cd - >/dev/null; sleep 1
        cached -- bash -ec 'cd "$MOUNT"
            srun cat small large >/dev/null
            srun --nodes=1 --ntasks=1 --nodelist=n2 sh -c "echo new | tee large fresh >small"
            sleep 1.1; srun cat small large fresh
            echo newer >small; sleep 1.1; srun cat small'"""
    outcome = run_cached(spread, 2, script)
    assert outcome.lines == ["new"] * 6 + ["newer"] * 2
    assert cached_total(outcome, "reads") == 4


@pytest.mark.slow
def test_nodes_read_on_when_a_files_mtime_moves_after_the_launch(spread):
    """MooseFS itself does that to a file that was written just before."""
    script = """cat >read.py <<'END'
import hashlib, os, pathlib, sys, time
path = max(pathlib.Path(sys.argv[1]).glob("*/*"), key=lambda path: path.stat().st_size)
with path.open("rb") as file:
    opened = os.fstat(file.fileno()).st_mtime
    start = os.pread(file.fileno(), 99, 0) + os.pread(file.fileno(), 15 << 20, 99)
    pathlib.Path("begun", os.uname().nodename).touch()
    while path.stat().st_mtime == opened:
        time.sleep(0.1)
    file.seek(len(start))
    print(hashlib.md5(start + file.read()).hexdigest() == path.name)
END
mkdir begun
(until [[ $(ls begun | wc -l) == 3 ]]; do sleep 0.1; done; touch -d tomorrow "$MOUNT"/*/*) &
STOKER_RECHECK_MS=1000 cached --capacity 10M -- srun "$PYTHON" read.py "$MOUNT"
"""
    outcome = run_cached(spread, 3, script)
    assert outcome.lines == ["True"] * 3
    assert cached_total(outcome, "read_bytes") > 0


@pytest.mark.slow
def test_a_lock_excludes_the_other_node(spread):
    script = """echo lock >"$MOUNT/lock"; sleep 1
        cached -- srun sh -c 'flock -n "$MOUNT/lock" sleep 3 && echo held || echo refused'"""
    assert sorted(run_cached(spread, 2, script).lines) == ["held", "refused"]


@pytest.mark.slow
def test_a_dead_agent_costs_at_most_the_files_that_it_held(spread):
    script = """cached -- bash -ec 'check; kill -KILL "$(agent_of n2)"; sleep 6; check'"""
    outcome = run_cached(spread, 4, script, strict=False)
    assert (len(outcome.checks), outcome.stats["lost_hosts"]) == (8, ["n2"])
    assert "from now on" not in outcome.said
    for node in outcome.stats["nodes"]:
        assert node["cached"]["bypasses"] < spread.files / 2


@pytest.mark.parametrize("writer", ["n1", "n2"])
@pytest.mark.parametrize("signal", ["KILL", "STOP"])
@pytest.mark.slow
def test_a_write_is_seen_everywhere_when_an_agent_is_dead_or_hangs(spread, signal, writer):
    script = f"""mkdir "$MOUNT/few"; for n in {{1..12}}; do echo old >"$MOUNT/few/$n"; done
        touch "$MOUNT"/few/*; sleep 1
        cached -- bash -ec 'srun cat "$MOUNT"/few/* >/dev/null; agent=$(agent_of n2)
            kill -{signal} "$agent"
            echo new | srun --nodes=1 --ntasks=1 --nodelist={writer} tee "$MOUNT"/few/* >/dev/null
            kill -CONT "$agent" 2>/dev/null || true
            sleep 1.1; srun cat "$MOUNT"/few/* | sort -u
            sleep 3; srun --nodes=1 --ntasks=1 --nodelist=n3 cat "$MOUNT"/train/* >/dev/null'"""
    outcome = spread.run(3, CACHED + script, shared_fs=True, strict=False)
    assert outcome.lines == ["new"]
    assert outcome.stats["lost_hosts"] == ["n2"] * (signal == "KILL")
    assert outcome.stats["nodes"][-1]["cached"]["reads"] > spread.files / 2


@pytest.mark.slow
def test_a_folder_that_differs_between_nodes_is_left_alone(spread):
    script = """srun sh -c 'mkdir "$LOCAL_SCRATCH/own"; hostname >"$LOCAL_SCRATCH/own/name"'
        stoker run --cache "$LOCAL_SCRATCH/own" --local /dev/shm -- \\
            srun sh -c 'cat "$LOCAL_SCRATCH/own/name"; rm -r "$LOCAL_SCRATCH/own"'"""
    (spread.folder / "job").write_text(script)
    outcome = spread.run(
        2, "sbatch --quiet --wait --nodes=2 --output=out --wrap='bash job'; cat out", allocate=False
    )
    assert "is not the same folder on every node" in outcome.lines[0]
    assert sorted(outcome.lines[1:]) == ["n1", "n2"]


@pytest.mark.long
def test_the_usual_loaders_give_the_same_results(spread):
    script = f"""load=({quoted(frameworks_python())} "$CLIENTS/load_formats.py")
        "${{load[@]}}" make "$MOUNT"; cp -a "$MOUNT" "$SHARED_FS/plain"; sleep 1
        srun "${{load[@]}}" read "$SHARED_FS/plain" | sort >plain
        cached -- srun "${{load[@]}}" read "$MOUNT" | sort"""
    outcome = run_cached(spread, 2, script, strict=False)
    assert (outcome.lines, len(outcome.lines)) == (
        (spread.folder / "plain").read_text().splitlines(),
        12,
    )
    # Each of the five datasets holds 4 MB, and the model 17 MB.
    assert cached_total(outcome, "fetched_bytes") > 35e6
    assert cached_total(outcome, "read_bytes") + cached_total(outcome, "mapped_bytes") > 65e6


@pytest.mark.slow
def test_packs_that_some_nodes_wrote_serve_any_other_number_of_nodes(spread):
    script = """export STOKER_PACKS=$SHARED_FS/packs; sleep 2
        for nodes in 2 3 1; do
            salloc --quiet --nodes=$nodes bash -c 'cached -- bash -c check'; cp stats.json $nodes.json
        done"""
    outcome = spread.run(3, CACHED + "export -f cached\n" + script, shared_fs=True, allocate=False)
    assert len(outcome.checks) == 6
    for count, key in ((2, "added_files"), (3, "read_files"), (1, "read_files")):
        nodes = json.loads((spread.folder / f"{count}.json").read_text())["nodes"]
        counts = [node["cached"]["packs"] for node in nodes if node["host"] != "head"]
        assert all(it[key] for it in counts)
        assert sum(it[key] for it in counts) == spread.files
        assert sum(it["read_files"] + it["added_files"] for it in counts) == spread.files
        assert sum(node["shared_bytes"] for node in nodes) < 1.05 * source_bytes(spread)


@pytest.mark.long
def test_a_job_array_that_is_cancelled_leaves_packs_that_the_next_job_completes(spread):
    script = """export STOKER_PACKS=$SHARED_FS/packs; sleep 2
        echo '#!/bin/bash
            cached -- bash -c "check; touch read.$SLURM_ARRAY_TASK_ID; sleep $1"' >job
        array=$(sbatch --parsable --array=1-2 --output=/dev/null job 60)
        timeout 60 sh -c 'until [ -e read.1 -a -e read.2 ]; do sleep 0.1; done'
        scancel "$array"
        sbatch --quiet --wait --array=1-3 --output=/dev/null job 0
        stoker info --json; salloc --quiet --nodes=2 bash -c 'cached -- bash -c check'"""
    outcome = spread.run(2, CACHED + "export -f cached\n" + script, shared_fs=True, allocate=False)
    assert json.loads(outcome.lines[0])["packs"][0]["files"] == spread.files
    assert f"gave {spread.files} files" in outcome.said
