"""A lock between processes that no crash leaves behind, also on a file system that has no locks."""

import json
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

RENEW_SECONDS = 2.0
STALE_SECONDS = 20.0  # without a renewal, a lease from another machine is a dead process's
POLL_SECONDS = 0.02


class Lock:
    """The system's lock on one byte of `path`, which ends with its process, or else a lease, or both.

    A lease is a file that names its holder, who touches it every few seconds. Raises TimeoutError if the lock is
    not free within `patience` seconds.
    """

    def __init__(
        self, path: Path, patience: float, byte: int = 0, lease: Literal["always", "if needed", "never"] = "if needed"
    ) -> None:
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        self.lease = path.with_name(f"{path.name}.lease")
        self._ended: threading.Event | None = None
        deadline = time.monotonic() + patience
        try:
            while (locked := self._try(byte)) is False:
                if time.monotonic() > deadline:
                    raise TimeoutError("")
                time.sleep(POLL_SECONDS)
            if lease == "always" or (lease == "if needed" and not locked):
                self._take_lease(deadline, locks_work=bool(locked))
        except BaseException:
            os.close(self.descriptor)
            raise

    def release(self) -> None:
        self.end_lease()
        os.close(self.descriptor)

    def end_lease(self) -> None:
        if self._ended is not None:
            self._ended.set()
            self._ended = None
            self.lease.unlink(missing_ok=True)

    def is_free(self, byte: int) -> bool:
        """Whether the system says that no other process holds `byte`."""
        return bool(self._try(byte, keep=False))

    def _try(self, byte: int, keep: bool = True) -> bool | None:
        """None if the file system has no locks."""
        try:
            if sys.platform == "win32":
                import msvcrt

                os.lseek(self.descriptor, byte, os.SEEK_SET)
                msvcrt.locking(self.descriptor, msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
                if not keep:
                    fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        except OSError:
            return None
        return True

    def _take_lease(self, deadline: float, locks_work: bool) -> None:
        # Clocks differ between machines, so a lease's age is how long we have seen it unchanged.
        stamp = None
        seen_since = time.monotonic()
        renewed = False
        while not self._create_lease():
            with suppress(FileNotFoundError):  # it has just ended
                host, process = _holder(self.lease)
                if (now := self.lease.stat().st_mtime_ns) != stamp:
                    renewed = stamp is not None
                    stamp = now
                    seen_since = time.monotonic()
                if host == socket.gethostname() and os.name == "posix":
                    dead = locks_work or not _is_running(process)
                    alive = not dead
                else:
                    dead = (
                        locks_work and host == socket.gethostname()
                    ) or time.monotonic() - seen_since > STALE_SECONDS
                    alive = renewed and not dead
                if dead:
                    self.lease.unlink()
                elif alive and time.monotonic() > deadline:
                    raise TimeoutError(f" (process {process} on {host}, says {self.lease})")
                else:
                    time.sleep(POLL_SECONDS)
        self._ended = threading.Event()
        threading.Thread(target=self._renew, args=[self._ended], daemon=True).start()

    def _create_lease(self) -> bool:
        try:
            with self.lease.open("x") as file:
                json.dump([socket.gethostname(), os.getpid()], file)
        except FileExistsError:
            return False
        return True

    def _renew(self, ended: threading.Event) -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(OSError):
                os.utime(self.lease)


def _holder(lease: Path) -> tuple[str, int]:
    try:
        host, process = json.loads(lease.read_text())
        return str(host), int(process)
    except (ValueError, TypeError):  # it is being written, or a full disk left it empty
        return "", 0


def _is_running(process: int) -> bool:
    if process == os.getpid():  # a restarted container hands out the same numbers
        return False
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass  # another user's
    return True
