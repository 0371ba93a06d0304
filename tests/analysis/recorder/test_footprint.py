"""A profile is a few files for each node, and outlasts a time limit and a full disk."""

import random
import shutil

import pytest
from profiles import column, counts, sidecars, sizes
from running import in_mount_namespace, on_cluster, python, quoted, run, stoker, stoker_json

from stoker.analysis.recorder import conversion, counters, layout, sidecar


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_hundreds_of_processes_leave_three_files(tmp_path, images):
    out = tmp_path / "out"
    script = 'for _ in 1 2 3 4; do for f in "$0"/*/*; do head -c 9M "$f"; done; done >/dev/null'
    script += '; sleep 2.5; find "$1" -type f | wc -l'
    done = stoker("profile", "--out", out, "--", "sh", "-c", script, images, out)
    assert int(done.stdout) <= 4 and len(files_in(out)) == 3
    assert column(counts(out, images), "BYTES_READ") == {p: 4 * n for p, n in sizes(images).items()}
    totals = stoker_json("parse", "darshan", out)
    assert totals["nprocs"] >= 4 * 48 and len(totals["logs"]) == 1 and not totals["partial"]
    (path,) = out.glob("rank0_head_*.stoker.json")
    read = sum(row.bytes_read for row in sidecar.read(path).reading.values())
    assert read >= 4 * sum(sizes(images).values())


def test_stokers_own_processes_are_left_out(tmp_path, dataset):
    script = 'stoker pack "$0" -o "$1"; stoker run --mount "$1" -- cat "$0/hello.txt"'
    stoker("profile", "--out", tmp_path / "out", "--", "sh", "-ec", script, dataset, tmp_path / "p")
    programs = {process.command.split()[0] for process in sidecars(tmp_path / "out")}
    assert programs - {"sh"} == {"cat"}


@pytest.mark.parametrize("status", [0, 7])
def test_a_full_disk_gives_a_partial_profile_and_the_commands_status(tmp_path, images, status):
    (tmp_path / "small").mkdir()
    job = f'for _ in $(seq 60); do cat "$0"/*/* >/dev/null; done; exit {status}'
    script = """mount -t tmpfs -o size=300k tmpfs small; status=0
        stoker profile --out small/out -- "$@" || status=$?
        cp -r small/out out; exit $status"""
    run(*in_mount_namespace(script, "sh", "-c", job, images), cwd=tmp_path, status=status)
    totals = stoker_json("parse", "darshan", tmp_path / "out", "--under", images)
    assert totals["partial"] and 48 <= totals["posix"]["opens"] < 60 * 48
    assert stoker_json("advise", tmp_path / "out")["findings"][0]["rule"] == "partial-log"


def test_a_nodes_counters_convert_wherever_they_are_cut(tmp_path, images):
    job = 'cat "$0"/class0/*; cat "$0"/class1/*; kill -9 $PPID'
    stoker("profile", "--out", tmp_path, "--", "sh", "-c", job, images, status=-9)
    (gathered,) = tmp_path.rglob(f"*{layout.GATHERED}")
    whole, rng = gathered.read_bytes(), random.Random(0)
    assert [place.process.command[0] for place in counters.places_in(gathered)].count("cat") == 2
    cut, opens = gathered.with_suffix(layout.GATHERING), []
    for length in [*sorted(rng.randrange(len(whole)) for _ in range(25)), len(whole)]:
        cut.write_bytes(whole[:length])
        assert not conversion.convert([cut], conversion.Target(tmp_path)).damaged
        opens.append(sum(column(counts(tmp_path, images), "OPENS").values()))
    assert opens == sorted(opens) and opens[-1] == 24 and len(set(opens)) > 5


def test_many_ranks_leave_a_log_for_each_node_and_nothing_on_it(tmp_path, images):
    job = 'for f in "$0"/class0/*; do head -c 9M "$f"; done >/dev/null'
    script = f"""stoker profile --out out -- srun sh -c {quoted(job, images)}
        srun --ntasks-per-node=1 --ntasks=2 sh -c 'ls -d $LOCAL_SCRATCH/stoker-profile-* || true'"""
    words = ["salloc", "-Q", "-N2", "-n4", "sh", "-ec", script]
    done = on_cluster(2, *words, cwd=tmp_path)
    assert not done.stdout and "warning" not in done.stderr
    assert sorted(path.name[:5] for path in tmp_path.glob("out/*.darshan")) == ["rank0", "rank2"]
    assert len(files_in(tmp_path / "out")) == 6
    balance = stoker_json("parse", "darshan", tmp_path / "out", "--under", images)["balance"]
    each_bytes = sum(sizes(images / "class0").values())
    assert [rank["bytes_read"] for rank in balance["ranks"]] == [each_bytes] * 4


@pytest.mark.slow
def test_a_job_that_is_killed_outright_converts_up_to_its_last_seconds(tmp_path, images):
    code = """
import os, pathlib, sys, time
for path in pathlib.Path(sys.argv[1]).glob("*/*"):
    path.read_bytes()
time.sleep(3.5)
open("read-" + os.environ["SLURM_PROCID"], "w").write("x")
time.sleep(600)
"""
    profile = quoted("stoker", "profile", "--out=out", "srun", *python(code, images))
    script = f"""job=$(sbatch --parsable -N2 -o log --wrap {quoted(profile)})
        until [ -s read-0 ] && [ -s read-1 ]; do sleep 0.1; done
        scancel --signal=KILL --full "$job"
        while squeue --noheader | grep -q .; do sleep 0.2; done"""
    on_cluster(2, "sh", "-ec", script, cwd=tmp_path, timeout=120)
    for _ in range(2):
        stoker("profile", "--out", tmp_path / "out", "--convert", status=None)
    found = column(counts(tmp_path / "out", images), "BYTES_READ")
    assert found == {path: 2 * size for path, size in sizes(images).items()}
    assert stoker_json("advise", tmp_path / "out")["time"]["total_s"] > 0


def test_nodes_outside_any_allocation_are_recorded_without_a_collector(tmp_path, images):
    reading = ["srun", "-N2", "cat", *sizes(images / "class0")]
    on_cluster(
        2,
        "sh",
        "-c",
        '"$@" >/dev/null',
        "sh",
        "stoker",
        "profile",
        "--out=out",
        *reading,
        cwd=tmp_path,
    )
    assert len(files_in(tmp_path / "out")) == 6
    assert set(column(counts(tmp_path / "out", images), "OPENS").values()) == {2}


@pytest.mark.skipif(not shutil.which("darshan-parser"), reason="darshan-parser is not on the PATH")
def test_darshan_parser_reads_a_nodes_log(tmp_path, images):
    stoker("profile", "--out", tmp_path, "sh", "-c", 'cat "$0"/*/*; cat "$0"/*/*', images)
    (log,) = tmp_path.glob("rank*.darshan")
    rows = [line.split("\t") for line in run("darshan-parser", log).stdout.splitlines()]
    read = [(row[1], int(row[4])) for row in rows if row[3:4] == ["POSIX_BYTES_READ"]]
    assert len({rank for rank, size in read if size}) == 2
    assert sum(size for _, size in read) == 2 * sum(sizes(images).values())
