"""Whether the choices of `tune` and of the placement hold when they are run."""

from harness import CLIENTS, TRAIN_PYTHON, quoted
from workflows import TIERS, run_targets

from stoker.studies.datasets import synthetic
from stoker.studies.datasets.recipes import Synthetic

MEASURED = {
    "baseline": {
        "runs": 4,
        "files": 500,
        "file_sizes": ["4K", "16K", "512K", "2M"],
        "read_size": "64M",
    },
    "compressors": {"codecs": ["lz4:1", "lz4hc:9", "zstd:3", "zstd:9", "xz:1"], "max_bytes": "4M"},
}


def codecs(bench):
    """training speed over that from uncompressed local data: 1.6 MB TIFFs, emulated compute"""
    data = bench.folder / "micrographs"
    synthetic.write(Synthetic(shape="em", files=320), data)
    for name, prefetch in (("synchronous", 0), ("asynchronous", 2)):
        workload = {"step_ms": 100, "dataset": "em", "batch": 8, "epochs": 1, "threads": 1}
        config = MEASURED | {
            "datasets": {"em": {"path": data, "codec": "none"}},
            "workloads": {"w": workload | {"prefetch": prefetch}},
            "tune": {"max_files": 160, "check": "xz:1"},
        }
        table = run_targets(bench, "tune", config)
        rows = table("tune_codecs")
        targets = {"chosen": {"least": 0.97}, "rejected": {"most": 0.9}}
        for row in rows[1:].itertuples():
            label = f"{name}: {row.codec}, {row.verdict}, ratio {row.ratio:.1f}"
            pair = [row.samples_per_s], [rows["samples_per_s"][0]]
            bench.ratio(label, *pair, "samples/s", **targets.get(row.verdict, {}))
        # The runs above also made the choice. These two did not.
        before, _, after = table("tune")["samples_per_s"]
        label = f"{name}: the new pack, over plain local files"
        bench.ratio(label, [after], [before], "samples/s", least=0.97)


def tune(bench):
    """an unchanged script on 12 KB files in MooseFS, with a sleep for its compute"""
    command = quoted(TRAIN_PYTHON, CLIENTS / "unchanged.py") + " {data}"
    config = MEASURED | {
        "tiers": TIERS,
        "datasets": {"photos": {"synthetic": "caltech", "files": 16000}},
        "workloads": {
            "w": {"command": command, "dataset": "photos", "batch": 64, "overwrites_nothing": True}
        },
        "tune": {"check": [], "max_files": 12000},
    }
    before, predicted, after = run_targets(bench, "tune", config, 1)("tune")["samples_per_s"]
    bench.ratio("first epoch, after over before", [after], [before], "samples/s", least=3)
    bench.ratio("predicted over after", [predicted], [after], "samples/s", least=0.75, most=1.25)


SECTIONS = [codecs, tune]
