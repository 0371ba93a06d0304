"""Whether the choices of `tune` and of the placement hold when they are run."""

import sys

from harness import CLIENTS, TRAIN_PYTHON, quoted, run_json
from workflows import DELAY_ALL, DELAY_METADATA, TIERS, cluster, run_targets

from stoker.studies.datasets import synthetic
from stoker.studies.datasets.recipes import Synthetic
from stoker.studies.datasets.samples import Sample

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


def placement(bench):
    """reading malware-shaped files from MooseFS (emulated storage) with room for 8% of the bytes"""
    data = bench.folder / "malware"
    synthetic.write(Synthetic(shape="malware", files=1000, scale=0.1), data)
    sample = Sample.of(data)
    room = left = int(0.08 * sample.bytes)
    # A broadcast folder gets room first, which gives the large files their turn.
    (data / "largest").mkdir()
    for path in sorted(sample.sizes, key=sample.sizes.get, reverse=True):
        if (left := left - sample.sizes[path]) < 0:
            break
        (data / path).rename(data / "largest" / path.name)
    inside = quoted("salloc", sys.executable, CLIENTS / "placements.py", data, room)
    delays = {"metadata": DELAY_METADATA, "metadata and data": DELAY_ALL}
    for delayed, first in delays.items():
        print(f"  With 2 ms added to requests for {delayed}:")
        got = run_json(*cluster(1), "bash", "-ec", f"{{ {first}\n}} >&2\n{inside}")
        for name in ("plain files", "no staging", "large first"):
            bench.ratio(f"small first, over {name}", got["small first"], got[name], "MB/s", least=1)


SECTIONS = [codecs, tune, placement]
