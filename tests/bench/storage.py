"""The accuracy of the baseline, and the TensorFlow I/O study's findings on MooseFS."""

import shutil

from harness import CannotRun, interleave, run
from workflows import LIMIT_LINKS, TIERS, run_targets

# 1040 Mbit/s, less the headers of TCP, IP and Ethernet on each 1,448 bytes.
LIMIT_MIB_PER_S = 130e6 * 1448 / 1514 / 2**20


def require_ior():
    if not shutil.which("ior"):
        raise CannotRun("There is no `ior` on the PATH. Load your site's module, or build IOR.")


def agreement(bench):
    """fio's figures over IOR's, on this machine's disk"""
    require_ior()

    def rates(tool):
        words = ["stoker", "internal", "baseline", bench.folder, f"--set=tool={tool}"]
        output = run(*words, "--set=size=512M", "--set=runs=2", "--set=files=10", cwd=bench.folder)
        lines = (line.split() for line in output.decode().splitlines()[1:3])
        return {line[0]: float(line[1].replace(",", "")) for line in lines}

    got = interleave({tool: lambda tool=tool: rates(tool) for tool in ("fio", "ior")})
    for test in ("write", "read"):
        pair = [[one[test] for one in got[tool]] for tool in ("fio", "ior")]
        bench.ratio(test, *pair, "MiB/s", least=0.8, most=1.2)


def limited(bench):
    """the baseline of a MooseFS behind links of 124 MB/s (emulated storage), over that limit"""
    section = {"size": "256M", "files": 20, "file_sizes": [], "nodes": 1, "tiers": "shared"}
    for tool in ("fio", "ior"):
        if tool == "ior":
            require_ior()
        config = {"tiers": TIERS, "baseline": section | {"tool": tool}}
        rows = run_targets(bench, "baseline", config, 1, LIMIT_LINKS)("baseline").set_index("test")
        for test in ("write", "read"):
            pair = [rows["rate"][test]], [LIMIT_MIB_PER_S]
            bench.ratio(f"{test}, by {tool}", *pair, "MiB/s", least=0.85, most=1.15)
        bench.check("the reads were cold", rows["cache"]["read"] == "cold")


SECTIONS = [agreement, limited]
