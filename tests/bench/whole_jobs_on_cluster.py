"""The halves of the benchmarks of whole jobs that run in an allocation. Each prints one JSON object."""

import json
import sys

from harness import CLIENTS, interleave, run_json
from link import (
    CACHED,
    DATA,
    ROUNDS,
    STAGED,
    STATE,
    STOKER,
    job,
    make_pack,
    publish,
)

EACH_NODE = ["srun", sys.executable]


def epochs(folder, count, files_per_s):
    publish(folder)
    make_pack()
    trainer = [*EACH_NODE, CLIENTS / "trainer.py", DATA, count, files_per_s]
    ways = {"direct": [], "stoker": STAGED, "cache": CACHED}
    return interleave({name: job(*way, *trainer) for name, way in ways.items()}, 1)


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


PARTS = {part.__name__: part for part in (epochs, tokens, half_room, mappings)}
if __name__ == "__main__":
    print(json.dumps(PARTS[sys.argv[1]](*sys.argv[2:])))
