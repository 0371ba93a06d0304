"""dlio_runs.py FOLDER [FILES [ROUNDS]]: the half of dlio.py that runs in an allocation."""

import json
import statistics
import sys
import time
from pathlib import Path

from harness import ROOT, interleave, run
from link import CACHED, DATA, ROUNDS, STAGED, STATE, make_pack, publish, remount

# DLIO's `default` workload, with the size of an ImageNet file and 500 samples a second on each node.
SETTINGS = {
    "framework": "tensorflow",
    "reader.data_loader": "tensorflow",
    "workflow.evaluation": False,
    "dataset.num_files_eval": 0,
    "dataset.num_subfolders_train": 20,
    "dataset.num_subfolders_eval": 0,
    "dataset.record_length": 112_000,
    "reader.batch_size": 50,
    "reader.read_threads": 2,
    "reader.file_shuffle": "seed",
    "reader.sample_shuffle": "seed",
    "train.epochs": 3,
    "train.computation_time": 0.1,
}
DLIO, OUT = ROOT / ".envs/dlio/bin/dlio_benchmark", STATE / "dlio"


def dlio(files, folder, generates):
    settings = SETTINGS | {
        "dataset.num_files_train": files,
        "dataset.data_folder": folder,
        "workflow.generate_data": generates,
        "workflow.train": not generates,
        "checkpoint.checkpoint_folder": OUT,
        "output.folder": OUT,
    }
    overrides = (f"++workload.{key}={value}" for key, value in settings.items())
    return ["srun", DLIO, f"hydra.run.dir={OUT}", *overrides]


def main(folder, files=4000, rounds=ROUNDS):
    run(*dlio(files, folder, generates=True))
    publish(folder)
    make_pack()

    def measure(before):
        remount()
        start = time.perf_counter()
        run(*before, *dlio(files, DATA, generates=False))
        total_s = time.perf_counter() - start
        summary = Path(OUT, "summary.json")
        first, *later = json.loads(summary.read_text())["metric"]["train_au_percentage"]
        summary.unlink()
        return {"total_s": total_s, "first_au": first, "later_au": statistics.fmean(later)}

    ways = {"direct": [], "stoker": STAGED, "cache": CACHED}
    return interleave(
        {name: lambda way=way: measure(way) for name, way in ways.items()}, int(rounds)
    )


print(json.dumps(main(*sys.argv[1:])))
