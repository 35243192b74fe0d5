"""How a rank uses its share of the machine: torch's threads, the loader's workers, and freed memory."""

import ctypes
import multiprocessing
import os
import platform
from typing import Literal

import torch

Workers = int | Literal["auto"]
MAX_WORKERS = 8


def share_cores(threads: int, workers: Workers, local_size: int, device: torch.device) -> int:
    """Set torch's threads; 0 chooses them. Returns the number of loader workers that `auto` stands for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share, chosen = max(1, cores // local_size), os.environ.get("OMP_NUM_THREADS")
    torchrun_default = chosen == "1" and local_size > 1 and "TORCHELASTIC_RUN_ID" in os.environ
    # A worker that is not forked has to import everything and be sent the data set.
    can_fork = multiprocessing.get_start_method() == "fork"
    wanted = min(share - 1 if device.type == "cuda" else share // 2, MAX_WORKERS) if can_fork else 0
    if not threads and (chosen is None or torchrun_default):
        threads = share - wanted if workers == "auto" else share
        threads = threads if local_size > 1 else min(threads, torch.get_num_threads())  # torch skips hyperthreads
    if threads:
        torch.set_num_threads(threads)
    return max(min(wanted, share - torch.get_num_threads()), 0)


def keep_freed_memory() -> None:
    """glibc gives freed tensors back to the system, and a CPU step then spends up to a tenth on page faults."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # mallopt's names for them
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 512 << 20)
