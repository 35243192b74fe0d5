"""Stopping on request: signals and the time limit."""

import signal
import threading
import time
from typing import Any

SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name)]
TIME_LIMIT = 1000  # a reason that is no signal's number
STARTED = time.monotonic()


class Stopped(BaseException):
    """The run has stopped on request, and can be resumed. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, reason: int, detail: str = "") -> None:
        cause = "train.time_limit" if reason == TIME_LIMIT else signal.Signals(reason).name
        super().__init__(f"stopped by {cause}{detail}")
        self.exit_status = 0 if reason == TIME_LIMIT else 128 + reason


class StopRequest:
    """Notes a signal and does nothing else, so that the ranks can agree on a step at which to save."""

    def __init__(self, minutes: float | None = None) -> None:
        self.deadline = None if minutes is None else STARTED + 60 * minutes
        self.signal = 0
        self._before: dict[int, Any] = {}

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._note) for number in SIGNALS}

    def close(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        self._before = {}

    def reason(self, timed: bool = True) -> int:
        """A signal's number, TIME_LIMIT, or 0 to go on."""
        late = timed and self.deadline is not None and time.monotonic() > self.deadline
        return self.signal or (TIME_LIMIT if late else 0)

    def _note(self, number: int, _: Any) -> None:
        self.signal = number
