"""An agent's threads and descriptors do not grow with the job's nodes or processes."""

import pytest

# Slurm passes on only the soft limit, which an agent would raise.
LIMITED_SRUN = """mkdir bin; cat >bin/srun <<END
#!/bin/bash
exec $(command -v srun) --task-prolog="$PWD/bin/limit" "\\$@"
END
printf '#!/bin/sh\\nprlimit --pid "$SLURM_TASK_PID" --nofile=%s\\n' {limit} >bin/limit
chmod +x bin/*; PATH=$PWD/bin:$PATH; ulimit -n {limit}
"""
# Each reader is one process. Halfway through its files it waits at a pipe, with its connections open.
# A node prints how many files matched their names.
READERS = """cat >readers <<'END'
cd "$LOCAL_SCRATCH"; mkfifo gate
half() {{ shuf --head-count=$(({files} / 2)) "$OLDPWD/names" | sed "s|^|$MOUNT/|"; }}
for n in $(seq {readers}); do
    md5sum $(half) gate $(half) >"sums.$n" &
done
sleep 4
while [[ $(jobs -pr) ]]; do : <>gate; sleep 0.2; done
cat sums.* | awk '$2 ~ $1 {{ n++ }} END {{ print n }}'; rm gate sums.*
END
(cd source; ls train/* >../names)
"""
SOURCES = {
    "pack": 'staged --capacity "$((THIRD * 4 / SLURM_NNODES + 300000))"',
    "cache": """sleep 1; export MOUNT=$PWD/source
        stoker run --cache "$MOUNT" --local '$LOCAL_SCRATCH' --stats stats.json""",
}


def read(spread, source, nodes, readers, files, limit):
    script = LIMITED_SRUN.format(limit=limit) + READERS.format(readers=readers, files=files)
    script += f'STAGE_FIRST=; {SOURCES[source]} -- "$PYTHON" "$CLIENTS/peaks.py" srun bash readers'
    outcome = spread.run(nodes, script, strict=False)
    *intact, peaks = outcome.lines
    threads, descriptors, found_limit = map(int, peaks.split())
    print(f"{threads} threads, {descriptors} descriptors, {outcome.total('shared_reads')} unserved")
    assert intact == [str(readers * files)] * nodes
    assert (found_limit, outcome.stats["lost_hosts"]) == (limit, [])
    assert threads <= 64 and descriptors < 0.75 * limit
    return outcome


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("nodes", [18, pytest.param(64, marks=pytest.mark.long)])
@pytest.mark.slow
def test_many_nodes_relay_their_readers_requests(spread, source, nodes):
    outcome = read(spread, source, nodes, readers=8, files=200, limit=1024)
    # Under --cache, a node's other readers find its replica of what the first has read.
    assert outcome.total("remote_reads") > outcome.stats["reads"] / (2 if source == "pack" else 16)
    # On two cores, busy peers are given up for a moment. On 64 nodes that costs 5% of the reads.
    assert outcome.total("shared_reads") < outcome.stats["reads"] / 5


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.slow
def test_more_readers_than_an_agent_has_descriptors_get_the_right_bytes(spread, source):
    outcome = read(spread, source, nodes=2, readers=150, files=100, limit=200)
    assert outcome.total("remote_reads") > 0
