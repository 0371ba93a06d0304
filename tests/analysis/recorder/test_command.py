"""The command's statuses and refusals, its stored formats, and its template on Slurm."""

import random
import shutil
from pathlib import Path

import pytest
from profiles import column, counts, sidecars, sizes, tracks
from running import ROOT, on_cluster, refusal, stoker, stoker_json

from stoker.analysis.recorder import conversion, sidecar, site_darshan
from stoker.errors import StokerError
from stoker.runtime.profile import windows

GOLDEN = Path(__file__).parent / "format-1"


def test_the_status_and_output_are_the_commands(tmp_path):
    out = tmp_path / "a b,c:d"
    done = stoker("profile", "--out", out, "--", "sh", "-c", "echo hi; exit 7", status=7)
    assert done.stdout == "hi\n"
    assert "cannot run" in refusal("stoker", "profile", "--out", out / "x", "nothing", status=127)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "give one of these"),
        (["--convert", "true"], "give one of these"),
        (["--convert"], "holds no counters"),
        (["--live", "1"], "no job is listening"),
        (["--live", "nan"], "not a number"),
        (["--max-files", "5", "true"], "--darshan"),
        (["true"], "already holds a profile"),
    ],
)
def test_bad_requests_are_refused(tmp_path, words, cause):
    (tmp_path / "earlier.darshan").touch()
    assert cause in refusal("stoker", "profile", "--out", tmp_path, *words, status=125)


def test_files_of_format_1_still_open(tmp_path):
    conversion.convert([GOLDEN / "node.1.1.1.counters"], conversion.Target(tmp_path))
    file = Path("/data/train/digits.txt")
    assert column(counts(tmp_path, "/data"), "BYTES_READ") == {file: 11_000}
    assert sidecars(tmp_path) == [sidecar.read(GOLDEN / "process.stoker.json")]
    assert {name for _, name in tracks(tmp_path)} == {"steps", str(file)}
    assert windows.read(GOLDEN / "window.json").posix.bytes_read == 11_000


def test_a_profile_of_format_1_gets_advice_that_admits_its_age(tmp_path):
    target = conversion.Target(tmp_path)
    (log,) = conversion.convert([GOLDEN / "node.1.1.1.counters"], target).logs
    shutil.copy(GOLDEN / "process.stoker.json", sidecar.path_for(log))
    advice = stoker_json("advise", tmp_path)
    assert advice["time"] is None and "Stoker 0.1" in advice["unseen"][0]


def test_newer_formats_are_refused(tmp_path, capsys):
    for name, read in ("process.stoker.json", sidecar.read), ("window.json", windows.read):
        (tmp_path / name).write_text('{"format_version": 99}')
        with pytest.raises(StokerError, match="newer version"):
            read(tmp_path / name)
    (tmp_path / "counters").write_bytes(b"STOKERIO\3" + bytes(2000))
    assert conversion.convert([tmp_path / "counters"], conversion.Target(tmp_path)).damaged
    assert "newer version" in capsys.readouterr().err


def test_damaged_counters_are_named_or_converted_and_never_crash(tmp_path, capsys):
    whole, rng = (GOLDEN / "node.1.1.1.counters").read_bytes(), random.Random(0)
    path, refused = tmp_path / "node.1.1.1.counters", 0
    for _ in range(100):
        content = bytearray(whole[: rng.choice([len(whole)] * 3 + [rng.randrange(1, len(whole))])])
        content[rng.randrange(-min(len(content), 800), 0)] = rng.randrange(256)
        path.write_bytes(content)
        refused += len(conversion.convert([path], conversion.Target(tmp_path)).damaged)
    assert capsys.readouterr().err.count(str(path)) == refused > 10


def test_a_sites_darshan_is_found_where_modules_put_it(tmp_path):
    library = tmp_path / "lib/libdarshan.so"
    library.parent.mkdir()
    library.touch()
    announcements = {"LD_PRELOAD": f"libc.so.6 {library}", "LD_LIBRARY_PATH": library.parent}
    for name, value in (announcements | {"OLCF_DARSHAN_RUNTIME_ROOT": tmp_path}).items():
        assert site_darshan.find({"PATH": "", name: str(value)}) == library
    assert site_darshan.find({"PATH": "", "DARSHAN_ROOT": str(tmp_path / "lib")}) is None


def test_the_template_records_the_ranks_of_every_node(tmp_path, images):
    shutil.copy(ROOT / "slurm/templates/profile.sbatch", tmp_path)
    read = ["sh", "-c", 'sha1sum "$0"/class$SLURM_PROCID/*', images]
    submit = """job=$(sbatch --parsable --output=job.log profile.sbatch "$@")
    while squeue --noheader | grep -q .; do sleep 0.2; done; scontrol show job "$job"
    """
    done = on_cluster(2, "sh", "-ec", submit, "sh", *read, cwd=tmp_path)
    assert "JobState=COMPLETED" in done.stdout, (tmp_path / "job.log").read_text()
    (out,) = (tmp_path / "profiles").iterdir()
    readers = [found for found in sidecars(out) if found.command.startswith("sha1sum")]
    assert len({found.host for found in readers}) == 2
    assert {found.rank: list(found.reading) for found in readers} == {
        rank: [str(images / f"class{rank}")] for rank in range(2)
    }
    truth = sizes(images / "class0") | sizes(images / "class1")
    assert column(counts(out, images, "STDIO"), "BYTES_READ") == truth


def test_a_folder_that_refuses_shared_mappings_still_gets_every_log(dataset, tmp_path):
    """MooseFS without its cache refuses them, as Cray's DVS does."""
    (tmp_path / "dvs").mkdir()
    script = """
        mount=(mfsmount "$PWD/dvs" -H head -o mfsnice=0,mfscachemode=DIRECT)
        "${mount[@]}"
        for pid in "$CLUSTER_STATE"/n*/pid; do nsenter -t "$(<"$pid")" --mount --net "${mount[@]}"; done
        salloc -Q -N2 bash -ec 'stoker profile --out dvs/out -- srun cat "$0"; srun ls /dev/shm' "$0"
        cp -r dvs/out out
    """
    done = on_cluster(2, "bash", "-ec", script, dataset / "hello.txt", shared_fs=True, cwd=tmp_path)
    assert done.stdout.endswith("hello\nhello\n")
    assert len(list(tmp_path.glob("out/*cat*.darshan"))) == 2


def test_without_darshans_c_library_a_job_is_recorded_for_another_machine(tmp_path):
    (tmp_path / "darshan.py").write_text("raise RuntimeError('Could not find libdarshan-util.so!')")
    lacking, out = {"PYTHONPATH": tmp_path}, tmp_path / "out"
    job = ["sh", "-c", 'cat "$0"; exit 3', tmp_path / "darshan.py"]
    said = stoker("profile", "--out", out, "--", *job, env=lacking, status=3).stderr
    assert said.endswith(f"Then run `stoker profile --convert --out {out}`.\n")
    stoker("profile", "--convert", "--out", out)
    (log,) = out.glob("*.darshan")
    assert "Load the site's Darshan module" in refusal("stoker", "advise", log, env=lacking)
