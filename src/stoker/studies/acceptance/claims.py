"""The three papers' claims, and whether the tables of the target `papers` have the same shape."""

from __future__ import annotations

import math
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from stoker.studies.acceptance import readings, verdicts
from stoker.studies.acceptance.readings import Reading
from stoker.studies.comparing import Ratio

SHAPES = {verdicts.PASS: "same", verdicts.FAIL: "differs", verdicts.UNKNOWN: "cannot tell"}
# For a timing that has no interval, and so supports no claim.
_HINTS = {verdicts.PASS: "seems the same", verdicts.FAIL: "seems to differ"}
NOT_MEASURED = "not measured"
# These come out the same in every run.
_EXACT = ("compressors.ratio", "profile.stdio_writes", "profile.zero_length_reads")


class Claim(NamedTuple):
    source: str
    text: str
    papers_value: str
    figure: str
    """TABLE.COLUMN, and then COLUMN=VALUE for the rows. Of several, the largest size counts."""
    over: str = ""
    """The same for a figure by which it is divided. Of several, the smallest size counts."""
    least: float = -math.inf
    most: float = math.inf
    """The shape is the same if our value lies between these."""
    unit: str = "x"


_RATES, _INGEST = "baseline.rate tier=shared test=", "ingest.images_per_s mode=decode"
_MINIAPP, _SAVES = "miniapp.images_per_s prefetch=1", "checkpoint.run_s tier=shared method="
_IMAGES, _MALWARE = (
    f"profile.read_mb_per_s case={case} variant=" for case in ("images", "malware")
)
_ONE_THREAD, _STREAM = "case=images variant=one-thread", "profile_windows.read_mb_per_s case="
_FILES = "baseline_reads.files_per_s file_bytes=128K tier="
_STORE, _EM = f"{_FILES}local source=store", "dataset=papers-em codec="

# fmt: off
CLAIMS = (
    Claim("TF-IO Table I", "Shared storage reads faster than it writes", "2.0x on Lustre",
          f"{_RATES}read", f"{_RATES}write", least=1),
    Claim("TF-IO Figure 4", "Eight threads ingest faster than one", "2.3x on a disk, 7.8x on Lustre",
          _INGEST, _INGEST, least=1),
    Claim("TF-IO Figure 4", "The pipeline gets a small share of IOR's bandwidth", "well below it",
          "ingest.baseline_share mode=decode", most=50, unit="%"),
    Claim("TF-IO Figure 6", "Prefetching hides the wait for input", "all of it",
          "miniapp.hidden_share prefetch=1", least=80, unit="%"),
    Claim("TF-IO Figure 7", "A larger batch trains faster", "faster on a GPU",
          _MINIAPP, _MINIAPP, least=1),
    Claim("TF-IO Figure 9", "A burst buffer shortens a training that checkpoints", "2.6x",
          f"{_SAVES}direct", f"{_SAVES}buffer", least=1),
    Claim("tf-Darshan Figures 3, 4", "The profiler's bandwidth agrees with the node's", "about 1x",
          f"{_STREAM}malware", "profile_windows.monitor_mb_per_s case=malware", 0.67, 1.5),
    Claim("tf-Darshan Figures 3, 4", "Large files stream faster than small ones", "about 10x",
          f"{_STREAM}malware", f"{_STREAM}images", least=1),
    Claim("tf-Darshan Figure 5", "A traced training takes little longer", "1.1x to 1.2x",
          "profile_overhead.slowdown case=images recording=trace", most=1.2),
    Claim("tf-Darshan Figure 6", "Checkpoints are written with fwrite", "1,400 calls",
          "profile.stdio_writes case=checkpoint", least=1, unit=""),
    Claim("tf-Darshan Figure 7", "On one thread, image training mostly waits for input", "96%",
          f"profile.wait_share {_ONE_THREAD}", least=50, unit="%"),
    Claim("tf-Darshan Figure 8", "Every other read of an image has length zero", "50%",
          f"profile.zero_length_reads {_ONE_THREAD}", f"profile.reads {_ONE_THREAD}", 45, 55, "%"),
    Claim("tf-Darshan Figure 7", "Threads raise the bandwidth of small files", "8x",
          f"{_IMAGES}threads", f"{_IMAGES}one-thread", least=1),
    Claim("tf-Darshan Figure 11", "Threads lower the bandwidth of large files", "0.82x on a disk",
          f"{_MALWARE}threads", f"{_MALWARE}one-thread", most=1),
    Claim("tf-Darshan Figure 11", "Staging the small files raises the bandwidth", "1.19x",
          f"{_MALWARE}staged", f"{_MALWARE}one-thread", least=1),
    Claim("FanStore Table III", "The store nearly keeps up with the local disk", "0.72x at 128K",
          _STORE, f"{_FILES}local source=files", least=0.7),
    Claim("FanStore Table III", "The store is faster than FUSE", "4.2x at 128K",
          _STORE, f"{_FILES}local source=squashfuse", least=1),
    Claim("FanStore Table III", "The store is faster than shared files", "19x at 128K",
          _STORE, f"{_FILES}shared source=files", least=1),
    Claim("FanStore Table IV", "lz4hc shrinks micrographs", "2.0x",
          f"compressors.ratio {_EM}lz4hc:9", least=1.5),
    Claim("FanStore Table IV", "Not even xz shrinks JPEG files", "1.0x",
          "compressors.ratio dataset=synthetic-imagenet codec=xz:6", most=1.1),
    Claim("FanStore Table IV", "xz shrinks micrographs further than lz4hc", "2.0x",
          f"compressors.ratio {_EM}xz:6", f"compressors.ratio {_EM}lz4hc:9", least=1),
    Claim("FanStore Figure 8", "A fast codec keeps the training's speed", "95% to 100%",
          "tune_codecs.relative codec=lz4hc:9", least=95, unit="%"),
    Claim("FanStore Figure 8", "A slow codec lowers the training's speed", "25% to 91%",
          "tune_codecs.relative codec=xz:6", most=100, unit="%"),
    Claim("FanStore Figure 9", "From the store, training scales almost linearly", "90% to 98%",
          "scaling.efficiency source=staged", least=90, unit="%"),
    Claim("FanStore Figure 9", "At the largest size the store outruns shared files",
          "Lustre did not start on 512 nodes",
          "scaling.samples_per_s source=staged", "scaling.samples_per_s source=shared", least=1),
)
# fmt: on


def scorecard(results: Path) -> pd.DataFrame:
    """Give each claim a row. Each has its own interval, which is not widened for the others."""
    return pd.DataFrame(
        {"source": claim.source, "claim": claim.text, "paper": claim.papers_value}
        | _score(results, claim)
        for claim in CLAIMS
    )


def _score(results: Path, claim: Claim) -> dict[str, str]:
    ends = [f"{end:g}{claim.unit}" for end in (claim.least, claim.most) if math.isfinite(end)]
    lead = "" if len(ends) == 2 else "over " if math.isfinite(claim.least) else "under "
    cells = {"ours": "", "same_if": lead + " to ".join(ends), "shape": NOT_MEASURED}
    sides = [_read(results, side) for side in filter(None, (claim.figure, claim.over))]
    if not all(sides) or (claim.over and not sides[1][0].value):
        return cells | {"basis": "", "kind": "measured"}
    top = sides[0][-1]
    bottom = sides[1][0] if claim.over else top
    figure = top.estimate()
    if claim.over:
        figure = top.over(bottom)
    if claim.unit == "%":
        low, high = (end and 100 * end for end in (figure.low, figure.high))
        figure = Ratio(100 * figure.likely, low, high)
    is_too_short = top.is_too_short or bottom.is_too_short
    verdict = verdicts.within(figure, claim.least, claim.most)
    is_hint = figure.low is None and not claim.figure.startswith(_EXACT)
    shape = SHAPES[verdicts.UNKNOWN] if is_too_short else (_HINTS if is_hint else SHAPES)[verdict]
    basis = (bottom if bottom.is_too_short else top).basis()
    found = {"ours": verdicts.spelled(figure, claim.unit), "shape": shape}
    return cells | found | {"basis": basis, "kind": top.kind}


def _read(results: Path, side: str) -> list[Reading]:
    """Return the readings, from the smallest size to the largest."""
    figure, *pairs = side.split()
    where = {key: [value] for key, _, value in (pair.partition("=") for pair in pairs)}
    found = sorted(readings.read(results, figure, where), key=lambda one: one.size)
    if figure.startswith("scaling."):
        # One rank says nothing about scaling.
        return [one for one in found[-1:] if one.rows["ranks"].max() > 1]
    return found
