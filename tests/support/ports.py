"""Ports below the range that the system hands to clients, so that a restarted server finds its own free."""

import itertools
import os
import socket

_candidates = itertools.count(os.getpid() * 4099)


def free_port():
    for candidate in _candidates:
        try:
            socket.create_server(("127.0.0.1", port := 12000 + candidate % 20000)).close()
        except OSError:
            continue
        return port
    raise AssertionError
