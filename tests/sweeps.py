"""Made-up sweeps, for tests of what the report says of them."""

from stoker.report.sections import scaling
from stoker.studies.scaling import table
from stoker.studies.scaling.records import PointRecord

KNOWN = {"workload": "w", "launcher": "slurm", "status": "ok", "cache": "cold"}
KNOWN |= {"nodes": 1, "ranks": 1, "batch": 100, "epochs": 1, "timed_share": 1}
KNOWN |= {"dataset_files": 10**6, "dataset_bytes": 10**10, "files_per_sample": 1}


def point(source, repeat, job_s, wait_s, **fields):
    figures = {"job_s": job_s, "wait_s": wait_s, "utilization": 1 - wait_s / job_s}
    figures |= {"samples_per_s": 1e6 / job_s, "started_at": 1e9 + repeat}
    return PointRecord(**KNOWN | figures | fields, source=source, repeat=repeat)


def write(records, results, **options):
    table.write(table.build(records, {"w": "scratch"}, **options), results / "scaling.csv")
    return results


def section(records, results, **options):
    (found,) = scaling.sections(write(records, results, **options))
    return found
