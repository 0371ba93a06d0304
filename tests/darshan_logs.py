"""Makes other Darshan logs out of one in the format 3.41."""

import bz2
import struct
import zlib

HEADER_BYTES, MAP_AT, REGIONS = 1328, 32, 65


def rebuilt(log, change, compression=0):
    """The log with `change(number, plain)` in place of each region, and right checksums."""
    pairs = list(struct.iter_unpack("<QQ", log[MAP_AT : MAP_AT + 16 * REGIONS]))
    header, body = bytearray(log[:HEADER_BYTES]), b""
    header[16] = compression
    for number, (at, length) in enumerate([(HEADER_BYTES, pairs[0][0] - HEADER_BYTES), *pairs]):
        if length:
            plain = change(number, zlib.decompress(log[at : at + length]))
            packed = (zlib.compress, bz2.compress)[compression](plain)
            if number:
                place = HEADER_BYTES + len(body), len(packed)
                struct.pack_into("<QQ", header, MAP_AT + 16 * (number - 1), *place)
            body += packed
    return header + body


def as_job(log, job_id, uid=1000, later_s=0):
    """The log as another job would have left it."""

    def change(number, plain):
        if number:
            return plain
        _, start_s, start_ns, end_s, end_ns, nprocs, _ = struct.unpack_from("<7q", plain)
        times = start_s + later_s, start_ns, end_s + later_s, end_ns
        return struct.pack("<7q", uid, *times, nprocs, job_id) + plain[56:]

    return bytes(rebuilt(log, change))
