"""Rules on what every rank does before it trains."""

import collections
import re
from collections.abc import Sequence

from stoker.analysis.advice import breakdown
from stoker.analysis.advice.findings import Finding, Remedy
from stoker.analysis.advice.training import Training, common_folder, folder_of, is_code, is_system
from stoker.analysis.darshan import ranks
from stoker.quantities import counted, format_time

_MANY_FOLDERS, _MANY_FILES, _MANY_MODULES = 10, 500, 100
# A guess, for logs whose listings were counted and not timed.
_LISTING_S = 0.001
_LONG_START_S = 60
_PACKAGES = re.compile(r".*/(site|dist)-packages(?=/)|.*/lib(64)?/python[^/]*(?=/)")
# What pip installs for a user, in ~/.local, lies beside other programs' files that change.
_ENVIRONMENT = re.compile(r".+(?<!/\.local)(?=/lib(64)?/python\d[^/]*/)")


def metadata_storm(training: Training) -> Finding | None:
    job, records = training.job, training.records
    listers, listings = collections.defaultdict(set), collections.Counter[str]()
    for process in training.sidecars():
        for folder in process.listings.keys() - process.served_listings:
            listers[folder].add(process.rank)
            listings[folder] += process.listings[folder]
    read_in = collections.Counter(training.folders(training.files.index))
    packages = set(training.folders(set(records.file[records.is_code])))
    packages = {folder.removesuffix("/__pycache__") for folder in packages} - read_in.keys()
    enough = max(2, ranks.count(job) / 2)
    folders = [
        folder
        for folder, listing_ranks in listers.items()
        if len(listing_ranks) >= enough and job.covers(folder) and folder not in packages
        if not (is_code(folder) or is_system(f"{folder}/"))
    ]
    if len(folders) < _MANY_FOLDERS and sum(read_in[folder] for folder in folders) < _MANY_FILES:
        return None
    root, total = training.dataset(folders), sum(listings[folder] for folder in folders)
    most = max(len(listers[folder]) for folder in folders)
    # The cache leaves listings to the real folder, so only a pack helps, and a pack is read-only.
    remedy = Remedy(mount=(root,)) if training.serving(root).mount else None
    fix = (
        "# The store answers listings from its index.\n" + training.launch.with_remedy(remedy)
        if remedy
        else f"# The job also writes under {root}. Move its output elsewhere, and pack the data."
    )
    listed = set(folders)
    timed_s = max(
        sum(seconds for folder, seconds in process.listing_s.items() if folder in listed)
        for process in training.sidecars()
    )
    return Finding(
        rule="metadata-storm",
        evidence=(
            f"{most:,} of {ranks.count(job):,} ranks listed the same "
            f"{counted(len(folders), 'folder')} under {root}: {total:,} listings, and the number "
            "grows with every rank added."
        ),
        fix=fix,
        cost_s=timed_s or total * _LISTING_S,
        figures={"ranks": most, "folders": len(folders), "listings": total},
        remedy=remedy,
    )


def python_imports(training: Training) -> Finding | None:
    records, paths = training.records, training.job.paths
    code = records[records.is_code & ~records.is_served & (records.opens > 0)]
    code = code[training.is_shared(code)]
    if (modules := code.file.nunique()) < _MANY_MODULES:
        return None
    root = folder_to_pack([paths[file] for file in code.file.unique()])
    remedy, opens = training.serving(root), int(code.opens.sum())
    places = set(zip(code.log, training.folders(code.file), strict=True))
    kinds = sorted({training.shared_type(*place) for place in places})
    # The dynamic loader's reads pass the recorder by, so only Python's own timing holds them.
    timed_s = max(map(breakdown.imports_s, filter(None, training.job.sidecars)), default=0.0)
    return Finding(
        rule="python-imports",
        evidence=(
            f"{counted(code.log.nunique(), 'process')} opened {modules:,} files of Python "
            f"code on {' and '.join(kinds)}, {opens:,} times in all, mostly under "
            f"{root}. Every rank and spawned worker repeats this at its start."
        ),
        fix="# The store serves the code from the nodes' own storage.\n"
        + training.launch.with_remedy(remedy),
        cost_s=max(timed_s, float(code.groupby("log").busy_s.sum().max())),
        figures={"files": modules, "opens": opens},
        remedy=remedy,
    )


def slow_start(training: Training) -> Finding | None:
    training.sidecars()
    if training.total_s < _LONG_START_S or not (found := breakdown.of_job(training)):
        return None
    time, details = found
    if time.startup_s < max(_LONG_START_S, time.total_s / 2):
        return None
    seen_s = details.imports_s + details.listing_s + details.loading_s
    return Finding(
        rule="slow-start",
        evidence=(
            f"The job took {format_time(time.startup_s)} of its {format_time(time.total_s)} to "
            f"reach its first batch. Imports, listing and loading explain {format_time(seen_s)}."
        ),
        fix=(
            "# Do once, before the job, what each start repeats: list the dataset into a file,\n"
            "# preprocess it, or keep the compiler's cache. In a longer run this may not matter."
        ),
        cost_s=time.startup_s,
        figures={"startup_share": time.startup_s / time.total_s},
    )


def folder_to_pack(modules: Sequence[str]) -> str:
    """Return the environment that most of these files are in, or else their packages' folder."""
    found = [match[0] for name in modules if (match := _ENVIRONMENT.match(name))]
    if 2 * len(found) >= len(modules):
        return collections.Counter(found).most_common(1)[0][0]
    roots = [match[0] if (match := _PACKAGES.match(name)) else folder_of(name) for name in modules]
    return common_folder(roots)
