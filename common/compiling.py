"""Telling the user, and the estimate of the time left, that numba is compiling."""

import mmap
import time
from typing import Any

from numba.core import event

from .logs import log


class Compiler(event.Listener):
    """numba calls this only for a loop that is not in its cache."""

    def __init__(self) -> None:
        self.depth = 0
        self.last_busy = float("-inf")
        self._said = mmap.mmap(-1, 1)  # shared with forked loader processes

    def watch(self, announce: bool) -> None:
        self._said[0] = not announce
        event.register("numba:compile", self)

    def busy_since(self, moment: float) -> bool:
        return self.depth > 0 or self.last_busy > moment

    def on_start(self, _: Any) -> None:
        self.depth += 1
        if not self._said[0]:
            self._said[0] = True
            log.info("compiling loops for this machine, which takes up to a minute; later runs reuse them")

    def on_end(self, _: Any) -> None:
        self.depth -= 1
        self.last_busy = time.monotonic()


compiler = Compiler()
