"""Keeps up to two Slurm tasks in step, by a connection that bypasses the file system."""

import os
import socket
import time

RANK, RANKS = int(os.environ.get("SLURM_PROCID", "0")), int(os.environ.get("SLURM_NTASKS", "1"))
ADDRESS = ("n1", 20_000 + int(os.environ.get("SLURM_STEP_ID", "0")))


def connect():
    if RANK == 0:
        return socket.create_server(("", ADDRESS[1])).accept()[0]
    while True:
        try:
            return socket.create_connection(ADDRESS)
        except ConnectionRefusedError:
            time.sleep(0.02)


peer = connect() if RANKS > 1 else None


def barrier():
    if peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.sendall(b".")
        if not peer.recv(1):
            os._exit(1)
