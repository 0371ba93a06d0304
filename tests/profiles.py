"""Reads a profile with PyDarshan alone, so that Stoker's parser does not judge its recorder."""

import collections
import gzip
import json
from pathlib import Path

from darshan.backend import cffi_backend as darshan

from stoker.analysis.recorder import sidecar

CLIENTS = Path(__file__).parent / "analysis/recorder/clients"


def counts(out, under, module="POSIX"):
    """Each file's counters, less the module's prefix, summed over the logs."""
    found = collections.defaultdict(collections.Counter)
    for path in out.glob("*.darshan"):
        log = darshan.log_open(str(path))
        names = darshan.log_get_name_records(log)
        while record := darshan.log_get_generic_record(log, module, dtype="dict"):
            if (name := Path(names[record["id"]])).is_relative_to(under):
                values = record["counters"].items()
                found[name].update({key.partition("_")[2]: int(value) for key, value in values})
        darshan.log_close(log)
    return found


def column(files, counter):
    return {name: counters[counter] for name, counters in files.items()}


def sizes(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def sidecars(out):
    found = (process for log in out.glob("*.darshan") for process in sidecar.read_beside(log))
    return sorted(found, key=lambda process: process.start_s)


def tracks(out):
    """The timeline's spans, by the names of their process and their track."""
    events = json.loads(gzip.decompress((out / "timeline.json.gz").read_bytes()))["traceEvents"]
    labels = [event for event in events if event["ph"] == "M" and "pid" in event]
    names = {(event["pid"], event.get("tid")): event["args"]["name"] for event in labels}
    found = collections.defaultdict(list)
    for span in (event for event in events if event["ph"] == "X"):
        found[names[span["pid"], None], names[span["pid"], span["tid"]]].append(span)
    return found
