"""How a script ends: stopping on request, and from an exception to one message and an exit status."""

import errno
import gc
import os
import re
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from .compiling import compiler
from .distributed import World, launch_variables
from .errors import SaveFirst
from .logs import log, silence, start_logging
from .run_folder import FolderLock
from .state import TrainState

LOST_PEER = re.compile(r"Connection (closed|reset)|Broken pipe|Socket (unexpectedly )?closed|remote process exited")
USER_ERRNOS = (
    errno.ENOENT,
    errno.EACCES,
    errno.EROFS,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EEXIST,
    errno.ENAMETOOLONG,
    errno.ELOOP,
)
SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name)]
TIME_LIMIT = 1000  # a reason that is no signal's number
STARTED = time.monotonic()


class Stopped(SaveFirst):
    """The run has stopped on request, and can be resumed. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, reason: int, detail: str = "") -> None:
        cause = "train.time_limit" if reason == TIME_LIMIT else signal.Signals(reason).name
        super().__init__(f"stopped by {cause}{detail}")
        self.reason = reason
        self.exit_status = 0 if reason == TIME_LIMIT else 128 + reason


class Abandoned(Stopped):
    """In the middle of a step, which must not be saved."""

    saves = False


class StopSignals:
    """While it listens, a signal is only noted, so that the ranks can agree on a step at which to save."""

    def __init__(self, minutes: float | None, state: TrainState, world: World) -> None:
        self.deadline = None if minutes is None else STARTED + 60 * minutes
        self.state = state
        self.world = world
        self.first_step = state.step
        self.signal = 0

    def listening(self, timed_at_once: bool = False) -> AbstractContextManager[None]:
        """The time limit counts only after the next step, unless `timed_at_once`."""
        self.first_step = self.state.step - 1 if timed_at_once else self.state.step
        return _handling(self._note)

    def reason(self) -> int:
        """A signal's number, TIME_LIMIT, or 0 to go on. Long work may cut itself short on this, and then `poll`."""
        stepped = self.state.step > self.first_step  # or a short time limit would never get past an evaluation
        late = stepped and self.deadline is not None and time.monotonic() > self.deadline
        return self.signal or (TIME_LIMIT if late else 0)

    def poll(self) -> None:
        """Raise Stopped on all ranks if any has a reason. All ranks call this together."""
        if self.world.sum([reason := self.reason()])[0]:
            reason = min(filter(None, self.world.gather(reason)))
            raise Stopped(reason, f": saved step {self.state.step}; the same command resumes")

    def _note(self, number: int, _: Any) -> None:
        self.signal = number
        if compiler.depth and self.state.step == self.first_step and self.world.size == 1:
            raise Abandoned(number)  # there is nothing new to save, and a minute to wait


@contextmanager
def _handling(handler: Callable[[int, Any], None]) -> Iterator[None]:
    numbers = SIGNALS if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


def signals_held() -> AbstractContextManager[None]:
    """For the last steps of a command: it is about to end anyway, and a signal would cost finished work."""
    return _handling(lambda number, frame: None)


def run_script(main: Callable[[], int | None], memory_keys: str) -> NoReturn:
    """Run `main` and exit. `memory_keys` are the settings to lower when memory runs out."""
    gc.freeze()  # what the imports made is not searched again, not even at the exit
    variables = launch_variables(os.environ)
    rank = int(variables.get("RANK", 0))
    size = int(variables.get("WORLD_SIZE", 1))
    start_logging(rank, console="stderr" if "inspect" in sys.argv else "stdout")
    compiler.watch(announce="inspect" not in sys.argv)
    sys.unraisablehook = _stop_again
    for number in SIGNALS:  # until a run listens, there is nothing to save
        signal.signal(number, _stop_at_once)
    try:
        status = main() or 0
        sys.stdout.flush()
        if dist.is_initialized():
            dist.barrier()  # rank 0 may still be writing, and may host the store that the others use
    except Stopped as stop:
        log.info(str(stop))
        status = stop.exit_status
    except Exception as error:
        status = _report(error, memory_keys, rank, size)
    if size > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)  # tearing down a group whose peers are gone can hang
    sys.exit(status)


def _report(error: Exception, memory_keys: str, rank: int, size: int) -> int:
    if isinstance(error, BrokenPipeError) and _reader_has_left():  # as in `inspect | head`
        silence(sys.stdout)
        return 128 + 13  # what SIGPIPE gives
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # torchrun's SIGTERM must not cut the explanation short
    status, message = explain(error, memory_keys)
    if rank > 0 and hasattr(error, "exit_status"):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        time.sleep(2)  # if rank 0 has the same error, it speaks for all and the launcher ends this process
    log.error(f"error on rank {rank}: {message}" if size > 1 else f"error: {message}")
    return status


def _reader_has_left() -> bool:
    """Whether standard output is the pipe that broke. Without `poll`, as on Windows, it is taken to be."""
    if not hasattr(select, "poll"):
        return True
    (watch := select.poll()).register(sys.stdout, 0)  # errors and hang-ups are reported unasked
    return bool(watch.poll(0))


def explain(error: Exception, memory_keys: str) -> tuple[int, str]:
    if hasattr(error, "exit_status"):
        return error.exit_status, str(error)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return 1, f"out of memory: lower train.batch_size (and raise train.accumulate to match), or {memory_keys}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return 1, f"the disk is full ({error}); saved checkpoints are whole: free some space and run the same command"
    if isinstance(error, OSError) and error.errno in USER_ERRNOS and error.filename:
        return 2, f"{error.filename}: {error.strerror}; check the path and its permissions"
    if isinstance(error, RuntimeError) and LOST_PEER.search(str(error)):
        time.sleep(0.2)  # a dying process drops its sockets before its locks
        dead = [str(rank) for lock in FolderLock.held[:1] for rank in lock.dead_ranks()]
        who = f"rank {', '.join(dead)}" if dead else "another rank"
        return 1, f"{who} has exited; if it left no error of its own, it was killed (out of memory, or by a signal)"
    return 1, f"{type(error).__name__}: {error}\n" + "".join(traceback.format_exception(error)).rstrip()


def _stop_at_once(number: int, _: object) -> None:
    raise Stopped(number)


def _stop_again(lost: Any) -> None:
    """A signal's handler may run in a destructor or in one of LLVM's callbacks, where its exception is dropped."""
    if isinstance(lost.exc_value, Stopped):
        threading.Timer(0.02, signal.raise_signal, [lost.exc_value.reason]).start()
    else:
        sys.__unraisablehook__(lost)
