"""From an exception to one message and an exit status."""

import errno
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

import torch
import torch.distributed as dist

from .distributed import launch_variables
from .logs import log, start_logging
from .run_folder import FolderLock
from .stopping import SIGNALS, Stopped

LOST_PEER = re.compile(r"Connection (closed|reset)|Broken pipe|Socket (unexpectedly )?closed|remote process exited")
USER_ERRNOS = (errno.ENOENT, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG)


def run_script(main: Callable[[], int | None], memory_keys: str) -> NoReturn:
    """Run `main` and exit. `memory_keys` are the settings to lower when memory runs out."""
    variables = launch_variables(os.environ)
    rank, size = int(variables.get("RANK", 0)), int(variables.get("WORLD_SIZE", 1))
    start_logging(rank, console="stderr" if "inspect" in sys.argv else "stdout")
    for number in SIGNALS:  # until a run listens, there is nothing to save
        signal.signal(number, _stop_at_once)
    try:
        status = main() or 0
        if dist.is_initialized():
            dist.barrier()  # rank 0 may still be writing, and may host the store that the others use
    except Stopped as stop:
        log.info(str(stop))
        status = stop.exit_status
    except Exception as error:
        for number in SIGNALS:
            signal.signal(number, signal.SIG_IGN)  # torchrun's SIGTERM must not cut the explanation short
        status, message = explain(error, memory_keys)
        if rank > 0 and hasattr(error, "exit_status"):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            time.sleep(2)  # if rank 0 has the same error, it speaks for all and the launcher ends this process
        log.error(f"error on rank {rank}: {message}" if size > 1 else f"error: {message}")
    if size > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)  # tearing down a group whose peers are gone can hang
    sys.exit(status)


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
