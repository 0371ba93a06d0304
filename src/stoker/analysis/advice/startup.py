"""Rules on what every rank does before it trains."""

import collections
import re
import shlex
from collections.abc import Sequence

from stoker.analysis.advice.findings import Finding
from stoker.analysis.advice.sizes import store_commands
from stoker.analysis.advice.training import Training, common_folder, folder_of, is_code, is_system
from stoker.analysis.darshan import ranks
from stoker.quantities import counted

_MANY_FOLDERS, _MANY_FILES, _MANY_MODULES = 10, 500, 100
# A guess, for ranking alone: listings are counted and not timed.
_LISTING_S = 0.001
_SHARED_TYPES = re.compile(
    r"(fuse\.)?(lustre|gpfs|nfs\d?|beegfs|ceph(-fuse|fs)?|panfs|wekafs|dvs|cifs|smb\d?|glusterfs"
    r"|mfs|moosefs|pvfs2|orangefs|daos|dfuse|quobyte|sshfs)|fuse"
)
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
    return Finding(
        rule="metadata-storm",
        evidence=(
            f"{most:,} of {ranks.count(job):,} ranks listed the same "
            f"{counted(len(folders), 'folder')} under {root}: {total:,} listings, and the number "
            "grows with every rank added."
        ),
        fix="# The store answers listings from its index.\n" + store_commands(training, root),
        cost_s=total * _LISTING_S,
        figures={"ranks": most, "folders": len(folders), "listings": total},
    )


def python_imports(training: Training) -> Finding | None:
    records, paths = training.records, training.job.paths
    code = records[records.is_code & ~records.is_served & (records.opens > 0)]
    folders = training.folders(code.file)
    locations = list(zip(code.log, folders, strict=True))
    types = {location: training.mount_of(*location)[1] for location in set(locations)}
    shared = {location: kind for location, kind in types.items() if _SHARED_TYPES.fullmatch(kind)}
    code = code.loc[[location in shared for location in locations]]
    if (modules := code.file.nunique()) < _MANY_MODULES:
        return None
    root = folder_to_pack([paths[file] for file in code.file.unique()])
    pack, opens = shlex.quote(f"{root}.pack"), int(code.opens.sum())
    return Finding(
        rule="python-imports",
        evidence=(
            f"{counted(code.log.nunique(), 'process')} opened {modules:,} files of Python "
            f"code on {' and '.join(sorted(set(shared.values())))}, {opens:,} times in all, mostly under "
            f"{root}. Every rank and spawned worker repeats this at its start."
        ),
        fix=(
            f"stoker pack {shlex.quote(root)} -o {pack}\n"
            f"stoker run --mount {pack} --local auto -- {training.command}"
        ),
        cost_s=float(code.groupby("log").busy_s.sum().max()),
        figures={"files": modules, "opens": opens},
    )


def folder_to_pack(modules: Sequence[str]) -> str:
    """Return the environment that most of these files are in, or else their packages' folder."""
    found = [match[0] for name in modules if (match := _ENVIRONMENT.match(name))]
    if 2 * len(found) >= len(modules):
        return collections.Counter(found).most_common(1)[0][0]
    roots = [match[0] if (match := _PACKAGES.match(name)) else folder_of(name) for name in modules]
    return common_folder(roots)
