import codecs
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from running import REFERENCE, ROOT

from stoker.config import loader, site
from stoker.config.plan import Plan
from stoker.config.settings import Settings
from stoker.errors import StokerError
from stoker.project import schemas
from stoker.quantities import parse_size, parse_time

CLEAN = """\
datasets:
  no: {path: /data/x}
workloads:
  w: {model: cnn, dataset: no, batch: 8, time: 1:30:00, memory: 10G}
scaling: {workloads: [w], nodes: [2], sources: [store]}
"""


def load(*texts):
    as_bytes = (text if isinstance(text, bytes) else text.encode() for text in texts)
    return loader.validate(Settings, [loader.parse(f"{n}.yaml", b) for n, b in enumerate(as_bytes)])


def refusal(*texts):
    with pytest.raises(StokerError) as caught:
        load(*texts)
    (line,) = str(caught.value).splitlines()
    return line


def test_values_are_read_as_yaml_1_2():
    workload = load(CLEAN).workloads["w"]
    assert (workload.dataset, workload.time, workload.memory) == ("no", 5400, 10 << 30)


@pytest.mark.parametrize(
    "typed",
    [
        codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.encode("utf-16"),
        f"# My sweep\n---\n{CLEAN}tiers:\naccount:\n",
        CLEAN.replace("/data/x", "$DATA_HOME/x/"),
        CLEAN.replace("/data/x", "~/x"),
        CLEAN.replace("10G", "10 GiB").replace("1:30:00", "90"),
        CLEAN.replace("[w]", "w").replace("[2]", "'2'").replace("[store]", "Store"),
        CLEAN.replace("/data/x", '"${NO_SUCH_VARIABLE:-${DATA_HOME}}/x"'),
        CLEAN.replace("[2]", "[2, 2]").replace("cnn", "CNN"),
    ],
)
def test_a_file_as_people_type_it_gives_the_clean_result(typed, monkeypatch):
    monkeypatch.setenv("DATA_HOME", "/data")
    monkeypatch.setenv("HOME", "/data")
    assert load(typed) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("scaling:", "scalling:", '0.yaml: scalling is not a known key. Did you mean "scaling"?'),
        ("batch", "Batch", 'workloads.w.Batch is not a known key. Did you mean "batch"?'),
        ("nodes", "node", 'scaling.node is not a known key. Did you mean "nodes"?'),
        ("[w]", "[w2]", 'scaling.workloads names "w2", which is not defined. Did you mean "w"?'),
        ("batch: 8", "batch: 8, batch: 9", 'line 4: found duplicate key "batch"'),
        ("batch: 8", "batch: true", "workloads.w.batch: true is not a number"),
        ("batch: 8, ", "", "workloads.w.batch is missing"),
        ("[2]", "1,2,4", "Put a list in brackets"),
        ("[2]", "'1,024'", "Write [1, 024] for a list, or 1024 for one number"),
        ("[w]", "'w, w'", "write it as [w, w]"),
        ("10G", "10", "10 has no unit"),
        ("[2]", "[10001]", "less than or equal to 10000"),
        ("[2]", "[2], repeats: 10001", "past the limit of 10,000"),
        ("/data/x", "$NO_SUCH_VARIABLE/x", "$NO_SUCH_VARIABLE is not set"),
        ("  no:", "\tno:", "line 2"),
        ("scaling: {", "scaling:\N{NO-BREAK SPACE}{", "no-break spaces"),
        ("datasets:", 'account: "a\\n#SBATCH -x"\ndatasets:', "line break"),
    ],
)
def test_a_mistake_is_named(old, new, message):
    assert message in refusal(CLEAN.replace(old, new))


@pytest.mark.parametrize(
    "text", ["012345", "1.10", "1e5", "0x1F", "0o17", "1_000", "+7", ".5", ".inf", "2024-01-02"]
)
def test_text_that_looks_like_a_number_stays_as_typed(text):
    typed = (
        f"account: {text}\nqueues: {{partition: {text}}}\n"
        f"datasets:\n  d: {{path: {text}, broadcast: {text}}}\n"
        f"workloads:\n  w: {{command: {text}, setup: {text}, dataset: d, batch: 1}}\n"
    )
    found = load(typed)
    dataset, workload = found.datasets["d"], found.workloads["w"]
    texts = [found.account, found.queues[0].partition, dataset.path.name, *dataset.broadcast]
    assert [*texts, workload.command, *workload.setup] == [text] * 6


def test_names_that_are_equal_as_numbers_stay_apart():
    found = load("datasets: {1.1: {path: /a}, 1.10: {path: /b}}\nallow_loss: 1.10")
    assert (list(found.datasets), found.allow_loss) == (["1.1", "1.10"], ["1.10"])


def test_numbers_are_plain_however_they_were_typed():
    found = load("datasets: {d: {synthetic: em, files: 1e3, seed: 010, scale: 0.50}}").datasets["d"]
    fields = found.model_dump(include={"files", "scale", "seed"})
    assert loader.dump(fields) == "{files: 1000, scale: 0.5, seed: 10}\n"


@pytest.mark.parametrize("separator", [",", ", ", " ", "; "])
@pytest.mark.parametrize(
    ("section", "key", "items"),
    [
        ("baseline", "nodes", ["1", "2", "4", "128"]),
        ("baseline", "file_sizes", ["1K", "2 MiB", "3 MB", "100 B"]),
        ("ingest", "sources", ["store", "files"]),
        ("profile", "cases", ["malware", "images"]),
        ("compressors", "codecs", ["zstd:3", "brotli", "xz"]),
    ],
)
def test_a_list_needs_no_brackets(section, key, items, separator):
    clean = load(f"{section}:\n  {key}: [{', '.join(items)}]")
    assert len(getattr(getattr(clean, section), key)) == len(items)
    assert load(f"{section}:\n  {key}: {separator.join(items)}") == clean


@pytest.mark.parametrize("key", ["sbatch", "srun", "gpu_srun", "agent_srun"])
@pytest.mark.parametrize(
    ("typed", "options"),
    [
        ("--comment=bench --partition=spare", ["--comment=bench", "--partition=spare"]),
        ("--comment='a b', --exclusive", ["--comment=a b", "--exclusive"]),
        ("--partition spare -C a100", ["--partition=spare", "-Ca100"]),
        ("|\n  #SBATCH --mem=0\n  #SBATCH --qos low", ["--mem=0", "--qos=low"]),
        ("[--comment=two  words, --comment=it's]", ["--comment=two  words", "--comment=it's"]),
        ("[-J, my job, --nice, 010]", ["-J", "my job", "--nice", "010"]),
    ],
)
def test_each_slurm_option_becomes_one_argument(key, typed, options):
    layer = loader.parse("site.yaml", f"{key}: {typed}".encode())
    assert getattr(loader.validate(site.Site, [layer]), key) == options


def test_a_comma_that_cuts_an_option_in_two_is_named():
    assert '"--mail-type=END,FAIL"' in refusal("queues: {sbatch: [--mail-type=END,FAIL]}")


def test_an_overlay_changes_single_keys_and_owns_its_mistakes():
    assert load(CLEAN, "scaling: {nodes: [1]}").scaling.sources == ["store"]
    assert refusal(CLEAN, "scaling: {node: 1}").startswith("1.yaml")
    assert refusal(CLEAN + "sight: x", "scaling: {nodes: 1}").startswith("0.yaml")


def test_size_limits_include_aliases():
    doubling = "a0: &a0 [x, x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
    )
    assert "1 MiB" in refusal(doubling)
    assert "1 MiB" in refusal("#" * (2**20 + 1))
    assert "without end" in refusal("a: &a [*a]")


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(":-,[]{}&*!|>'\"%\n\t 1a.", max_size=4)
)
def test_any_slip_gives_a_result_or_one_line(at, length, inserted):
    try:
        assert isinstance(load(CLEAN[:at] + inserted + CLEAN[at + length :]), Settings)
    except StokerError as error:
        assert len(str(error).splitlines()) == 1


def test_sizes_and_times():
    sizes = {"1M": 2**20, "1 MiB": 2**20, "1mb": 10**6, "1.5k": 1536, "7": 7}
    times = {"5": 300, "5:03": 303, "1:00:01": 3601, "1-2": 93600, "1-0:01": 86460, "90 s": 90}
    assert {text: parse_size(text) for text in sizes} == sizes
    assert {text: parse_time(text) for text in times} == times
    with pytest.raises(StokerError, match="not a time"):
        parse_time("500ms")


def test_shipped_files_load():
    base = loader.read(ROOT / "config.yaml")
    assert loader.validate(Settings, [base]).scaling.nodes == [1, 2, 4]
    demo = loader.read(ROOT / "workflow/studies/demo-training.yaml")
    assert loader.validate(Settings, [base, demo]).scaling.nodes == [2]
    assert site.load("Generic", Path()).cpus_per_rank == 4
    with pytest.raises(StokerError, match='Did you mean "local"'):
        site.load("locl", Path())


def test_the_reference_plans_load():
    plans = {p.stem: loader.load(Plan, p) for p in REFERENCE.glob("plans/*.yaml")}
    assert plans["srgan-gtx"].codecs[0].decode_us == 619
    assert plans["resnet50-nodes"].max_batch == 256


@pytest.mark.parametrize("name", schemas.RECORDS)
def test_the_published_schemas_are_current(name):
    published = json.loads((ROOT / f"workflow/schemas/{name}.schema.json").read_text())
    assert published == schemas.RECORDS[name].model_json_schema()


def test_variables_expand_in_the_path_of_python(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    paths = [
        site.Site(python=text).interpreter
        for text in ("~/env/python", "$HOME/env/python", "python")
    ]
    assert paths == ["/home/me/env/python", "/home/me/env/python", "python"]


def test_an_undefined_name_is_blamed_on_the_file_that_uses_it():
    assert refusal("allow_loss: images", "account: mine").startswith("0.yaml: allow_loss names")
