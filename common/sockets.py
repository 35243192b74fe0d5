"""Small sums among the ranks of one machine, over Unix sockets.

gloo hands each message from thread to thread, which takes a millisecond or more when all cores are busy. A step
has a few such sums, and one with a synchronised BatchNorm has two for each layer.
"""

import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

MAX_RANKS = 8  # each talks to all others


class LocalGroup:
    def __init__(self, peers: list[socket.socket | None]) -> None:
        """`peers` has a connection to each rank, and None in this one's place."""
        self.peers = peers
        # All ranks send before they read, so a message must fit a socket's buffer.
        self.max_bytes = min(peer.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) for peer in peers if peer) // 4

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Added in the order of the ranks, so that all get the same bits."""
        message = values.tobytes()
        parts = []
        try:
            for peer in filter(None, self.peers):
                peer.sendall(message)
            for other in self.peers:
                received = message if other is None else _receive(other, len(message))
                parts.append(np.frombuffer(received, values.dtype))
        except ConnectionError:
            raise RuntimeError("Connection closed by another rank") from None
        return sum(parts[1:], parts[0]).reshape(values.shape)


def connect_locally(rank: int, size: int, gather: Callable[[Any], list[Any]], timeout: float) -> LocalGroup | None:
    """All ranks call this together. All get None unless each can reach every other."""
    if size > MAX_RANKS:
        return None
    peers: list[socket.socket | None] = [None] * size
    with ExitStack() as stack:
        try:  # only this user can enter the folder
            path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory(prefix="tercet-")), "rank")
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(path)
            listener.listen(size)
        except (OSError, AttributeError):  # a path too long for a socket, or a system without them
            path = ""
        paths = gather(path)
        try:
            for other in range(rank if all(paths) else 0):
                peers[other] = peer = socket.socket(socket.AF_UNIX)
                peer.connect(paths[other])
                peer.sendall(bytes([rank]))
        except OSError:  # it is on another machine
            paths = [""]
        if not all(gather(all(paths))):
            for opened in filter(None, peers):
                opened.close()
            return None
        for _ in range(rank + 1, size):
            peer = listener.accept()[0]
            peers[_receive(peer, 1)[0]] = peer
    for peer in filter(None, peers):
        peer.settimeout(timeout)
        # A loader's worker would hold it open after its rank has died, and so hide that from the others.
        os.register_at_fork(after_in_child=peer.close)
    return LocalGroup(peers)


def _receive(peer: socket.socket, size: int) -> bytes:
    message = b""
    while len(message) < size:
        if not (part := peer.recv(size - len(message))):
            raise ConnectionResetError
        message += part
    return message
