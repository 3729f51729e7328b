"""Ports on loopback."""

import random
import socket

from berth.model.errors import UnavailableError

LOOPBACK = "127.0.0.1"
# Below the range that systems use for outgoing connections, so that none takes a port during a restart.
_PORTS = range(15000, 32000)
_handed_out: set[int] = set()


def free_port() -> int:
    for port in random.SystemRandom().sample(_PORTS, 1000):
        if port in _handed_out:
            continue
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        _handed_out.add(port)
        return port
    raise UnavailableError(f"no free port between {_PORTS.start} and {_PORTS.stop}")


def accepts_connections(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
