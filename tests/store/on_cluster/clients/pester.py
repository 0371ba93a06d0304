"""pester.py LOCAL COMMAND...: sends bad requests to the first agent, whose local folder is LOCAL,
and runs COMMAND while many idle connections stay open."""

import contextlib
import ipaddress
import random
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

folder = next(Path(sys.argv[1]).glob("*/peers")).parent
token, ip, port = struct.unpack_from("<16s16sH", (folder / "peers").read_bytes())
agent = (str(ipaddress.IPv6Address(ip).ipv4_mapped), port)
while not (parts := list(folder.glob("*.part"))):
    time.sleep(0.05)
item = bytes.fromhex(parts[0].stem)
NOT_HELD = b"\xff" * 4


def reply(message):
    with socket.create_connection(agent, 10) as link, contextlib.suppress(OSError):
        link.sendall(message)
        link.shutdown(socket.SHUT_WR)
        return link.makefile("rb").read()
    return b""


def request(token=token, item=item, offset=0, length=8, verb=1, hops=0, body=b""):
    return (
        struct.pack("<16s16sQIIIHH", token, item, offset, length, len(body), 0, verb, hops) + body
    )


answer = reply(request())
assert (answer[:3], answer[4:]) == (b"\x08\0\0", parts[0].read_bytes()[:8])
assert reply(request(token=bytes(16))) == reply(request(token=bytes(16), verb=2)) == b""
assert reply(request(length=2**32 - 1)) == reply(request(verb=9)) == reply(request()[:30]) == b""
assert reply(request(hops=9)) == reply(request(verb=4, body=b'{"defrost": {}}')) == b""
assert reply(request(offset=2**64 - 1)) == reply(request(item=b"../" * 5 + b"x")) == NOT_HELD
for size in (1, 55, 56, 10_000_000):
    assert reply(random.Random(size).randbytes(size)) == b""
idle = [socket.create_connection(agent, 10) for _ in range(900)]
for link in idle[::2]:
    with contextlib.suppress(OSError):
        link.send(b"x")
sys.exit(subprocess.run(sys.argv[2:], check=False).returncode)
