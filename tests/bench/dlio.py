"""DLIO, the benchmark behind MLPerf Storage, as it comes from PyPI."""

from cluster import on_cluster
from harness import column, require_environment
from whole_jobs import never_worse


def dlio(bench):
    """DLIO's TensorFlow loader on 2 cold nodes, unchanged; emulated compute and storage"""
    require_environment("dlio")
    got = on_cluster(2, bench.folder / "dlio", script="dlio_runs.py")
    for name, way in (("stoker", "pack"), ("cache", "cache")):
        never_worse(bench, f"{way}, time", got, name)
        for key, epochs in (("first_au", "the first epoch"), ("later_au", "later epochs")):
            pair = column(got[name], key), column(got["direct"], key)
            bench.ratio(f"{way}, utilization in {epochs}, over direct", *pair, "%")


SECTIONS = [dlio]
