"""`stoker plan`."""

import json
import random

import pytest
from running import REFERENCE, refusal, stoker, stoker_json

from stoker.config import loader
from stoker.config.plan import Plan
from stoker.errors import StokerError
from stoker.studies.codecs.equations import choose

RATE = {"files_per_s": 1000, "mb_per_s": 100}
CLEAN = {
    "io": "sync",
    "iteration_ms": 1000,
    "batch_files": 10,
    "batch_mb": 10,
    "read_raw": RATE,
    "read_compressed": RATE,
    "codecs": [
        {"name": "a", "ratio": 2, "decode_us": 4000},
        {"name": "b", "ratio": 4, "decode_us": 9000},
    ],
    "dataset_gb": 120,
    "local_gb": 30,
}


def planned(**changes):
    fields = {key: value for key, value in (CLEAN | changes).items() if value is not None}
    return choose(loader.validate(Plan, [("plan.yaml", fields)]))


@pytest.mark.parametrize(
    ("name", "answers", "budgets"),
    [
        ("frnn-cpu", {"codec": "lzf"}, {"lzf": 4980, "lzsse8": 4980, "brotli": 4980}),
        (
            "srgan-gtx",
            {"codec": "lzsse8", "min_nodes": 4, "max_nodes": None},
            {"lzsse8": 751, "lz4hc": 653},
        ),
        ("srgan-v100", {"codec": "none"}, {"lz4hc": 124}),
        ("resnet50-nodes", {"min_nodes": 3, "max_nodes": 1, "efficiency": 1 / 6}, {}),
    ],
)
def test_the_papers_examples(name, answers, budgets):
    choice = stoker_json("plan", REFERENCE / f"plans/{name}.yaml")
    assert {key: choice[key] for key in answers} == answers
    found = {candidate["name"]: round(candidate["budget_us"]) for candidate in choice["candidates"]}
    assert {name: found[name] for name in budgets} == budgets


def test_a_tolerance_widens_the_choice(tmp_path):
    (tmp_path / "plan.yaml").write_text(json.dumps(CLEAN))
    strict = stoker("plan", tmp_path / "plan.yaml").stdout
    assert "does not fit: decoding takes 1.20 times its budget" in strict
    assert "codec: a\nmin_nodes: 2\nmax_nodes: unknown" in strict
    assert stoker_json("plan", tmp_path / "plan.yaml", "--tolerance=2%")["codec"] == "b"
    assert "tolerance: 5 is not a share" in refusal(
        "stoker", "plan", tmp_path / "plan.yaml", "--tolerance=5"
    )


def test_a_faster_decoder_a_longer_step_or_more_tolerance_never_removes_a_candidate():
    rng, changed = random.Random(0), 0

    def fitting(fields):
        return {verdict.name for verdict in planned(**fields).candidates if verdict.fits}

    for _ in range(300):
        codecs = [
            {"name": str(n), "ratio": rng.uniform(0.9, 9), "decode_us": 10 ** rng.uniform(2, 6)}
            for n in range(5)
        ]
        fields = {
            "io": rng.choice(["sync", "async"]),
            "codecs": codecs,
            "tolerance": rng.choice([0, 0.1]),
        }
        fields |= {"iteration_ms": 10 ** rng.uniform(1, 4), "batch_mb": 10 ** rng.uniform(-1, 2)}
        faster = [codec | {"decode_us": codec["decode_us"] * rng.random()} for codec in codecs]
        longer = fields["iteration_ms"] * rng.uniform(1, 5)
        for change in ({"codecs": faster}, {"iteration_ms": longer}, {"tolerance": 0.2}):
            assert fitting(fields) <= fitting(fields | change)
            changed += fitting(fields) < fitting(fields | change)
    assert changed > 100


def test_units_and_spellings_give_the_clean_result():
    typed = {
        "io": "Synchronous",
        "iteration_ms": "1 s",
        "batch_mb": "10MB",
        "dataset_gb": "0.12 TB",
    }
    assert planned(**typed, read_raw={"files_per_s": "1000", "mb_per_s": "100 MB/s"}) == planned()


def test_a_codec_that_saves_no_room_is_never_chosen():
    assert (
        planned(io="async", codecs={"name": "jpeg", "ratio": 0.99, "decode_us": 1}).codec == "none"
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"read_raw": None}, "read_raw is missing, and io: sync needs it"),
        ({"io": "async", "iteration_ms": None}, "iteration_ms is missing"),
        ({"io": None}, "io is missing"),
        ({"codecs": None}, "codecs is missing"),
        ({"local_gb": None}, "local_gb is missing"),
        ({"max_batch": 8, "min_batch_per_gpu": 4}, "gpus_per_node is missing"),
        ({"batch_mb": -1}, "batch_mb is -1"),
        ({"batch_files": 0}, "batch_files is 0"),
        (
            {"codecs": [*CLEAN["codecs"], {"name": "c", "ratio": -2, "decode_us": 1}]},
            r"codecs\[3\].ratio is -2",
        ),
        ({"codecs": CLEAN["codecs"] * 2}, 'codecs has two named "a"'),
        (
            {"max_batch": 4, "min_batch_per_gpu": 8, "gpus_per_node": 1},
            "min_batch_per_gpu is above max_batch",
        ),
        ({"dataset_gb": 0.001}, "batch_mb is more than all of dataset_gb"),
        (dict.fromkeys(CLEAN), "nothing to plan"),
    ],
)
def test_a_bad_value_is_named(changes, message):
    with pytest.raises(StokerError, match=message):
        planned(**changes)
