"""The names of the race's jobs and contestants, and the time that each run lost to storage."""

from dataclasses import dataclass

LINK_BYTES_PER_S = 124e6
COLUMNS = ["job", "contestant", "round", "total_s", "sent_bytes", "data_bytes", "checksum"]


@dataclass(frozen=True)
class Job:
    title: str
    nodes: int


JOBS = {
    "one_epoch": Job("12 KB files, one epoch", 8),
    "three_epochs": Job("12 KB files, three epochs", 8),
    "weights": Job("Loading weights", 8),
    "fine_tune": Job("A Hugging Face fine-tune", 4),
    "steady": Job("Storage keeps up", 4),
}
STOKERS = {"first": "Stoker, first run", "second": "Stoker, second run"}
UNCHANGED = {
    "direct": "Direct",
    "tar": "tar",
    "squashfuse": "squashfuse",
    "rclone": "rclone",
    "read ahead": "Read-ahead",
    "sbcast": "sbcast",
    "by hand": "squashfuse and sbcast",
}
REWRITTEN = {
    "webdataset": "WebDataset",
    "litdata": "LitData",
    "streamer": "Run:ai Model Streamer",
    "async_save": "The same with async_save",
}
NAMES = STOKERS | UNCHANGED | REWRITTEN


def scored(runs):
    """One job's runs without the local ones, with the columns `ideal_s`, `lost_s` and `traffic`."""
    times_s = medians(runs, "total_s")
    first_epoch_s = times_s.get("local first epoch", times_s["local"])
    link_s = runs["data_bytes"].iloc[0] / LINK_BYTES_PER_S
    ideal_s = times_s["local"] + max(0, link_s - first_epoch_s)
    runs = runs[runs["contestant"].isin(NAMES)]
    traffic = runs["sent_bytes"] / runs["data_bytes"]
    return runs.assign(ideal_s=ideal_s, lost_s=runs["total_s"] - ideal_s, traffic=traffic)


def jobs_of(table):
    return {name: scored(runs) for name, runs in table.groupby("job", sort=False)}


def medians(runs, key="lost_s"):
    return runs.groupby("contestant", sort=False)[key].median()


def best(runs, kind):
    """The rival of that kind that lost least, or None."""
    lost_s = medians(runs).filter(list(kind))
    return lost_s.idxmin() if len(lost_s) else None
