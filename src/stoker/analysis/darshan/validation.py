"""Checks a log's header and checksums, and puts the log in a form that darshan-util reads right.

darshan-util takes a log cut inside its data for an empty one. It also misreads an uncompressed
region of more than 1 MiB, which is what a killed job leaves, so such logs are compressed first.
"""

import bz2
import gzip
import re
import shutil
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_MAGIC = 6567223
_VERSIONS = (b"3.00", b"3.10", b"3.20", b"3.21", b"3.41")
_COMPRESSION_AT = 16
_ZLIB, _BZIP2, _NONE = range(3)
_CHUNK_BYTES = 1 << 16
_MOST_BYTES = 1 << 36
# The job's data, its command and its mount table share this much.
_JOB_BYTES = 4096


class UnreadableLog(Exception):
    """A log cannot be used. The message ends a sentence that starts with the log's name."""


class DamagedLog(UnreadableLog):
    def __str__(self) -> str:
        return f"is damaged: {self.args[0]}. Copy it again, or move it away to read the other logs."


@dataclass(frozen=True)
class _Header:
    raw: bytes
    order: str
    map_at: int
    # Offset and length of the job's data, the names, and then each module.
    regions: list[tuple[int, int]]

    @property
    def compression(self) -> int:
        return self.raw[_COMPRESSION_AT]


def prepare(path: Path, scratch: Path) -> tuple[Path, set[int]]:
    """Return a log that darshan-util reads right, and the uncompressed sizes of its regions."""
    try:
        path = _gunzipped(path, scratch / "gunzipped")
        with path.open("rb") as log:
            header = _read_header(log, path.stat().st_size)
            if header.compression != _ZLIB:
                path = _compress(log, header, scratch / "compressed")
            contents = (_contents(log, region, header.compression) for region in header.regions)
            return path, {sum(map(len, chunks)) for chunks in contents}
    except (zlib.error, gzip.BadGzipFile, EOFError):
        raise DamagedLog("its data fails a checksum") from None


def edit_command(path: Path, edit: Callable[[bytes], bytes]) -> None:
    """Rewrite a log, if `edit` changes its command."""
    with path.open("rb") as log:
        header = _read_header(log, path.stat().st_size)
        job = b"".join(_contents(log, header.regions[0], header.compression))
        start = 1024 + 8 * (7 if header.raw.startswith(b"3.41") else 5)
        command = re.split(rb"[\n\0]", job[start:])[0]
        if (edited := edit(command)) != command:
            rest = job[start + len(command) :].rstrip(b"\0")
            job = job[:start] + edited[: _JOB_BYTES - 1 - start - len(rest)] + rest + b"\0"
            _compress(log, header, path.with_name(f".{path.name}"), job).replace(path)


def _gunzipped(path: Path, copy: Path) -> Path:
    with path.open("rb") as log:
        if log.read(2) != b"\x1f\x8b":
            return path
    with gzip.open(path) as packed, copy.open("wb") as plain:
        start = packed.read(16)
        _identify(start)
        plain.write(start)
        shutil.copyfileobj(packed, plain)
    return copy


def _identify(start: bytes) -> tuple[bytes, str]:
    """Return the format's version, and the byte order."""
    version = start[:8].split(b"\0")[0]
    if not start:
        raise DamagedLog("it is empty")
    if re.fullmatch(rb"[12]\.\d+", version):
        raise UnreadableLog(
            f"has Darshan's old format {version.decode()}. Use Darshan 2's own tools."
        )
    orders = [order for order in "<>" if start[8:16] == struct.pack(f"{order}q", _MAGIC)]
    if not orders or not re.fullmatch(rb"\d\.\d+", version):
        raise UnreadableLog("is not a Darshan log. Give a .darshan file, or a folder of them.")
    if version not in _VERSIONS:
        raise UnreadableLog(f"has the unknown Darshan format {version.decode()}. Upgrade Stoker.")
    return version, orders[0]


def _read_header(log: BinaryIO, size: int) -> _Header:
    version, order = _identify(log.read(16))
    map_at, modules = (32, 64) if version == b"3.41" else (24, 16)
    length = map_at + 16 * (modules + 1) + 4 * modules
    log.seek(0)
    raw = log.read(length)
    if len(raw) < length:
        raise DamagedLog("it ends inside its header")
    mapped = list(struct.iter_unpack(f"{order}QQ", raw[map_at : length - 4 * modules]))
    job_end = next((offset for offset, _ in mapped if offset), size)
    header = _Header(raw, order, map_at, [(length, job_end - length), *mapped])
    _check_layout(header, size)
    return header


def _check_layout(header: _Header, size: int) -> None:
    """Check that the regions fill the file exactly, since the header has no checksum."""
    used = sorted((offset, offset + length) for offset, length in header.regions if length)
    if header.compression > _NONE or header.regions[0][1] <= 0:
        raise DamagedLog("its header is wrong")
    if (needed := max(end for _, end in used)) > size:
        raise DamagedLog(f"it ends at byte {size:,} of {needed:,}")
    ends = [len(header.raw), *(end for _, end in used)]
    gaps = [start - end for start, end in zip([*(s for s, _ in used), size], ends, strict=True)]
    if min(gaps) < 0 or (header.compression != _NONE and any(gaps)):
        raise DamagedLog("its header does not match its contents")


def _contents(log: BinaryIO, region: tuple[int, int], compression: int) -> Iterator[bytes]:
    """Yield a region's bytes, uncompressed. It holds one compressed stream for each rank."""
    log.seek(region[0])
    stream: zlib._Decompress | bz2.BZ2Decompressor | None = None
    total = 0
    for at in range(0, region[1], _CHUNK_BYTES):
        chunk = log.read(min(_CHUNK_BYTES, region[1] - at))
        if compression == _NONE:
            yield chunk
            continue
        while chunk:
            stream = stream or (
                zlib.decompressobj() if compression == _ZLIB else bz2.BZ2Decompressor()
            )
            try:
                plain = stream.decompress(chunk)
            except OSError as error:
                raise zlib.error from error
            if (total := total + len(plain)) > _MOST_BYTES:
                raise UnreadableLog("holds over 64 GiB of records. Profile a shorter run.")
            yield plain
            chunk, stream = (stream.unused_data, None) if stream.eof else (b"", stream)
    if stream:
        raise EOFError


def _compress(log: BinaryIO, header: _Header, copy: Path, job: bytes = b"") -> Path:
    """Copy a log. `job` replaces its first region."""
    raw = bytearray(header.raw)
    raw[_COMPRESSION_AT] = _ZLIB
    with copy.open("wb") as output:
        output.seek(len(raw))
        for number, region in enumerate(header.regions):
            start = output.tell()
            if region[1]:
                stream = zlib.compressobj(1)
                chunks = _contents(log, region, header.compression)
                output.writelines(map(stream.compress, [job] if job and not number else chunks))
                output.write(stream.flush())
            if number:
                place = start, output.tell() - start
                struct.pack_into(
                    f"{header.order}QQ", raw, header.map_at + 16 * (number - 1), *place
                )
        output.seek(0)
        output.write(raw)
    return copy
