"""The halves of the benchmarks of whole jobs that run in an allocation. Each prints one JSON object.

To race chosen contestants on a folder, where EPOCHS and FILES_PER_S may list several jobs as `3,1`:

    scripts/test-cluster --shared-fs 4 salloc --nodes=4 \\
        python tests/bench/racing.py race FOLDER EPOCHS FILES_PER_S [ROUNDS [CONTESTANT...]]
"""

import json
import sys
import time

from contestants import CONTESTANTS
from harness import CLIENTS, interleave, run_json
from link import (
    CACHED,
    DATA,
    ROUNDS,
    STAGED,
    STATE,
    STOKER,
    after,
    broadcast,
    job,
    make_pack,
    publish,
)

EACH_NODE = ["srun", sys.executable]
# These run in every round. Another contestant drops out once it has taken this much longer than a pack.
REGULARS, HOPELESS = ("direct", "stoker", "cache"), 1.5


def race(folder, epochs, files_per_s, rounds=ROUNDS, *names):
    if unknown := set(names) - set(CONTESTANTS):
        sys.exit(f"There is no contestant {unknown.pop()}. Use some of: {' '.join(CONTESTANTS)}")
    chosen = {name: CONTESTANTS[name] for name in names or REGULARS}
    publish(folder)
    prepare_s = {None: 0}
    for prepare in (contestant.prepare for contestant in chosen.values()):
        if prepare not in prepare_s:
            start = time.perf_counter()
            prepare()
            prepare_s[prepare] = time.perf_counter() - start
    jobs = [
        take_turns({name: one.job(*settings) for name, one in chosen.items()}, int(rounds))
        for settings in zip(epochs.split(","), files_per_s.split(","), strict=True)
    ]
    return {
        "prepare_s": {name: prepare_s[one.prepare] for name, one in chosen.items()},
        "jobs": jobs,
    }


def take_turns(jobs, rounds):
    got = interleave(jobs, 1)

    def is_hopeless(name):
        if name in REGULARS or "stoker" not in got:
            return False
        return got[name][0]["total_s"] > HOPELESS * got["stoker"][0]["total_s"]

    later = interleave({name: jobs[name] for name in jobs if not is_hopeless(name)}, rounds - 1)
    return {name: got[name] + later.get(name, []) for name in jobs}


def weights(folder):
    publish(folder)
    loader, copy = [*EACH_NODE, CLIENTS / "map_weights.py"], "/dev/shm/weights"
    jobs = {
        "direct": job(*loader, DATA / "large"),
        "cache": job(*CACHED, *loader, DATA / "large"),
        "sbcast": job(
            *after(broadcast(DATA / "large", copy)), *loader, copy, clean_up=f"rm {copy}"
        ),
    }
    return interleave(jobs, ROUNDS)


def tokens(folder):
    publish(folder)
    loader = [*EACH_NODE, CLIENTS / "token_loader.py", DATA / "train.bin", "train", 300, 50]
    return interleave({"direct": job(*loader), "cache": job(*CACHED, *loader)}, ROUNDS)


def half_room(folder, capacity):
    publish(folder)
    make_pack()
    stats = STATE / "stats.json"
    cramped = [*STAGED, f"--capacity={capacity}", f"--stats={stats}"]

    def measure(epochs):
        result = job(*cramped, *EACH_NODE, CLIENTS / "trainer.py", DATA, epochs, 750)()
        nodes = json.loads(stats.read_text())["nodes"]
        return result | {"shared_bytes": sum(node["shared_bytes"] for node in nodes)}

    return {epochs: measure(epochs) for epochs in (2, 4)}


def mappings(folder, capacity):
    publish(folder)
    make_pack()
    loader = [CLIENTS / "token_loader.py", DATA / "train.bin"]
    ways = {"staged": STAGED, "spread": [*STAGED, f"--capacity={capacity}"], "unstaged": STOKER}
    jobs = {
        name: job(*way, *EACH_NODE, *loader, "train", 300, 50)
        for name, way in ({"direct": []} | ways).items()
    }

    def memory(way, workers):
        on_one_node = ["srun", "--nodes=1", "--ntasks=1", sys.executable, *loader]
        return run_json(*way, *on_one_node, "memory", workers)["bytes"]

    held = {name: [memory(way, workers) for workers in (1, 8)] for name, way in ways.items()}
    return {"jobs": interleave(jobs, ROUNDS), "memory": held}


PARTS = {part.__name__: part for part in (race, weights, tokens, half_room, mappings)}
if __name__ == "__main__":
    print(json.dumps(PARTS[sys.argv[1]](*sys.argv[2:])))
