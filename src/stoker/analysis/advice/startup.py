"""Rules on what every rank does before it trains."""

import collections
import re
from collections.abc import Sequence

from stoker.analysis.advice import breakdown, compilers, remedies
from stoker.analysis.advice.findings import Finding, Remedy
from stoker.analysis.advice.training import Training, common_folder, folder_of, is_code, is_system
from stoker.analysis.darshan import ranks
from stoker.quantities import counted, format_time
from stoker.runtime.profile.phases import Compiler

_MANY_FOLDERS, _MANY_FILES, _MANY_MODULES = 10, 500, 100
# A guess, for logs whose listings were counted and not timed.
_LISTING_S = 0.001
_LONG_START_S = 60
_LONG_COMPILE_S, _COMPILE_SHARE = 5, 0.1
_TORCH_CACHE = """\
# The cache is in /tmp unless you move it, and the next job will not find it there. It belongs in a
# folder that outlives the job. Triton's stays on the node, since nodes that share it may crash.
export TORCHINDUCTOR_CACHE_DIR="$HOME/.cache/torchinductor" TRITON_CACHE_DIR="/tmp/triton-$USER\""""
_EXTENSION_CACHE = """\
# Keep the builds in a folder that outlives the job, and fill it with one process first.
export TORCH_EXTENSIONS_DIR="$HOME/.cache/torch_extensions\""""
_TRITON_CACHE = """\
# Nodes that share Triton's cache may crash. Give each its own, and start it from a copy of a full one.
export TRITON_CACHE_DIR="/tmp/triton-$USER\""""
_JAX_CACHE = """\
# JAX keeps no cache unless it is given a folder. That must outlive the job, and all nodes must see it.
export JAX_COMPILATION_CACHE_DIR="$HOME/.cache/jax\""""
_NUMBA_CACHE = """\
# Give your functions `cache=True`, and keep the cache in a folder that outlives the job.
export NUMBA_CACHE_DIR="$HOME/.cache/numba\""""
_OTHER_CACHE = (
    "# Build once, before the job, or keep what is built in a folder that outlives the job."
)
_COMPILERS = {
    Compiler.TORCH: ("torch.compile", _TORCH_CACHE),
    Compiler.EXTENSION: ("building PyTorch's extensions", _EXTENSION_CACHE),
    Compiler.TRITON: ("Triton's compiler", _TRITON_CACHE),
    Compiler.JAX: ("XLA's compiler", _JAX_CACHE),
    Compiler.NUMBA: ("Numba's compiler", _NUMBA_CACHE),
    Compiler.OTHER: ("compilers that it started", _OTHER_CACHE),
}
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
        fix="# The cache lists each folder once for the whole job.",
        cost_s=timed_s or total * _LISTING_S,
        figures={"ranks": most, "folders": len(folders), "listings": total},
        remedy=Remedy(cache=(root,)),
    )


def python_imports(training: Training) -> Finding | None:
    records, paths = training.records, training.job.paths
    code = records[records.is_code & ~records.is_served & (records.opens > 0)]
    code = code[training.is_shared(code)]
    if (modules := code.file.nunique()) < _MANY_MODULES:
        return None
    names = [paths[file] for file in code.file.unique()]
    installed = list(filter(remedies.INSTALLED.match, names))
    root = folder_to_cache(installed if len(installed) >= _MANY_MODULES else names)
    opens = int(code.opens.sum())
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
        fix="# The nodes share one copy of the code, and later jobs fetch it ahead of their imports.",
        cost_s=max(timed_s, float(code.groupby("log").busy_s.sum().max())),
        figures={"files": modules, "opens": opens},
        remedy=remedies.with_packs(root),
    )


def slow_compile(training: Training) -> Finding | None:
    process = max(training.sidecars(), key=compilers.seconds)
    cost_s = compilers.seconds(process)
    if cost_s < max(_LONG_COMPILE_S, _COMPILE_SHARE * training.total_s):
        return None
    spent = collections.defaultdict[int, float](float)
    for span in process.compiles:
        spent[span.compiler] += span.end_s - span.start_s
    used = [kind for kind in _COMPILERS if spent[kind] >= _COMPILE_SHARE * cost_s]
    return Finding(
        rule="slow-compile",
        evidence=(
            f"Rank {process.rank} spent {format_time(cost_s)} of the job's "
            f"{format_time(training.total_s)} in {' and '.join(_COMPILERS[k][0] for k in used)}. "
            "A later job skips most of that if it finds the compiler's cache."
        ),
        fix="\n".join(_COMPILERS[kind][1] for kind in used),
        cost_s=cost_s,
        figures={"compiling_s": cost_s},
    )


def slow_start(training: Training) -> Finding | None:
    training.sidecars()
    if training.total_s < _LONG_START_S or not (found := breakdown.of_job(training)):
        return None
    time, details = found
    if time.startup_s < max(_LONG_START_S, time.total_s / 2):
        return None
    seen_s = details.imports_s + details.listing_s + details.loading_s + details.compiling_s
    return Finding(
        rule="slow-start",
        evidence=(
            f"The job took {format_time(time.startup_s)} of its {format_time(time.total_s)} to "
            f"start. Imports, listing, loading and compiling explain {format_time(seen_s)}."
        ),
        fix=(
            "# Do once, before the job, what each start repeats: list the dataset into a file,\n"
            "# or preprocess it. In a longer run this may not matter."
        ),
        cost_s=time.startup_s,
        figures={"startup_share": time.startup_s / time.total_s},
    )


def folder_to_cache(modules: Sequence[str]) -> str:
    """Return the environment that most of these files are in, or else their packages' folder."""
    found = [match[0] for name in modules if (match := _ENVIRONMENT.match(name))]
    if 2 * len(found) >= len(modules):
        return collections.Counter(found).most_common(1)[0][0]
    return _packages_folder(modules)


def _packages_folder(modules: Sequence[str]) -> str:
    matches = ((name, remedies.INSTALLED.match(name)) for name in modules)
    return common_folder(match[0] if match else folder_of(name) for name, match in matches)
