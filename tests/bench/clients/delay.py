"""delay.py SECONDS: on a test cluster's head, relays MooseFS's metadata requests, later by SECONDS
each way."""

import queue
import socket
import sys
import threading
import time

METADATA_PORT, RELAY_PORT = 9421, 9431
delay_s = float(sys.argv[1])


def receive(source, pending):
    while data := source.recv(1 << 16):
        pending.put((time.monotonic() + delay_s, data))
    pending.put((0, b""))


def send(sink, pending):
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for due, data in iter(pending.get, (0, b"")):
        time.sleep(max(0, due - time.monotonic()))
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)


with socket.create_server(("", RELAY_PORT)) as server:
    while True:
        ends = server.accept()[0], socket.create_connection(("head", METADATA_PORT))
        for source, sink in (ends, ends[::-1]):
            pending = queue.SimpleQueue()
            for work, end in ((receive, source), (send, sink)):
                threading.Thread(target=work, args=(end, pending), daemon=True).start()
