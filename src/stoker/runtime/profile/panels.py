"""Writes windows as events for TensorBoard's own scalar, histogram and text dashboards.

The field numbers are those of TensorBoard's event.proto, summary.proto and tensor.proto.
"""

from __future__ import annotations

import functools
import math
import os
import struct
import time
from pathlib import Path

from stoker.files import make_private_folder
from stoker.runtime.profile.protobuf import double, integer, single, sized
from stoker.runtime.profile.windows import SIZE_BINS, Window

FOLDER = "tensorboard"
_COUNTS = ("files", "opens", "reads", "zero_length_reads", "writes", "seeks", "stats")
_STRING_TYPE = 7
_CASTAGNOLI = 0x82F63B78


def add(run: Path, window: Window) -> None:
    make_private_folder(run.parent)
    run.mkdir(exist_ok=True)
    with (run / _file_name(os.getpid())).open("ab") as file:
        if not file.tell():
            file.write(_record(double(1, window.start_s) + sized(3, b"brain.Event:2")))
        summary = sized(5, *_values(window))
        file.write(_record(double(1, window.end_s) + integer(2, window.step) + summary))


@functools.cache
def _file_name(pid: int) -> str:
    return f"events.out.tfevents.{int(time.time())}.{os.uname().nodename}.{pid}"


def _values(window: Window) -> list[bytes]:
    scalars = {
        "bandwidth/read_mib_per_s": window.read_mib_per_s,
        "bandwidth/write_mib_per_s": window.write_mib_per_s,
    }
    scalars |= {f"posix/{name}": getattr(window.posix, name) for name in _COUNTS}
    scalars |= {f"stdio/{name}": getattr(window.stdio, name) for name in ("reads", "writes")}
    values = {tag: single(2, value) for tag, value in scalars.items()}
    values["sizes/read_log10_bytes"] = _histogram(list(window.read_sizes.values()))
    values["sizes/file_log10_bytes"] = _histogram(list(window.file_sizes.values()))
    values["sizes/table"] = _text(_table(window))
    return [sized(1, sized(1, tag.encode()), value) for tag, value in values.items()]


def _histogram(counts: list[int]) -> bytes:
    """Encode sizes on a log scale, since TensorBoard's linear axis would show one bar."""
    used = [number for number, count in enumerate(counts) if count] or [0]
    first, end = used[0], used[-1] + 1
    edges = [0.0, *map(math.log10, SIZE_BINS.values())][first : end + 1]
    arrays = (
        struct.pack(f"<{end - first}d", *numbers) for numbers in (edges[1:], counts[first:end])
    )
    bounds = double(1, edges[0]), double(2, edges[-1]), double(3, sum(counts))
    return sized(5, *bounds, sized(6, next(arrays)), sized(7, next(arrays)))


def _table(window: Window) -> str:
    reads, files = window.read_sizes, window.file_sizes
    rows = [f"{name}|{reads[name]}|{files[name]}" for name in reads if reads[name] or files[name]]
    return "\n".join(["Bytes|Reads|Files", "-|-|-", *rows])


def _text(markdown: str) -> bytes:
    tensor = sized(8, integer(1, _STRING_TYPE), sized(8, markdown.encode()))
    return tensor + sized(9, sized(1, sized(1, b"text")))


def _record(event: bytes) -> bytes:
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _checksum(content: bytes) -> bytes:
    """Return TFRecord's masked CRC-32C."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in content:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ (_CASTAGNOLI if crc & 1 else 0) for crc in table]
    return table
