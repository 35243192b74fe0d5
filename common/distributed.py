"""This process among the ranks: its place from torchrun's or SLURM's variables, its device and its cores."""

import ctypes
import multiprocessing
import os
import platform
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeVar

import torch
import torch.distributed as dist

from .errors import UserError, explains_itself
from .logs import log
from .sockets import LocalGroup, connect_locally

TIMEOUT = timedelta(minutes=60)  # long enough for one rank to index a large data set
MAX_WORKERS = 8

T = TypeVar("T")
Workers = int | Literal["auto"]


@dataclass
class World:
    """This process among the others. With one process, every method works without a group."""

    rank: int = 0
    size: int = 1
    local_size: int = 1
    device: torch.device = torch.device("cpu")
    host_group: Any = None  # gloo: small messages never wait for a GPU, and notice a dead peer at once
    local_group: LocalGroup | None = None  # faster still, if all ranks are on one machine
    spare_cores: int = 0  # for the loader, with data.workers=auto

    def __deepcopy__(self, memo: dict[int, Any]) -> "World":
        return self  # a copy of a model with synchronised norms talks to the same ranks

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def connect(self) -> None:
        """After `init_process_group`: open the channels for small messages."""
        self.host_group = dist.new_group(backend="gloo", timeout=TIMEOUT)
        self.local_group = connect_locally(self.rank, self.size, self.gather, TIMEOUT.total_seconds())

    def sum(self, values: Sequence[float]) -> list[float]:
        if self.size == 1:
            return list(values)
        return self.sum_tensor(torch.tensor(values, dtype=torch.float64)).tolist()

    def sum_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        total = tensor.detach().to("cpu", copy=True)
        self.all_reduce(total)
        return total

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Sum in place, by the quickest way for the tensor's device and size."""
        local = self.local_group if tensor.is_cpu and tensor.dtype != torch.bfloat16 else None
        if local is not None and tensor.nbytes <= local.max_bytes:
            values = tensor.numpy()
            values[...] = local.sum(values)
        elif self.size > 1:
            dist.all_reduce(tensor, group=self.host_group if tensor.is_cpu else None)

    def workers(self, wanted: Workers, dataset: Any = None) -> int:
        """Loader processes. A data set that `runs_a_network` has none on a GPU, which they could not use."""
        if self.device.type == "cuda" and getattr(dataset, "runs_a_network", False):
            return 0
        return self.spare_cores if wanted == "auto" else wanted

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.host_group)
        return values

    def concatenate(self, items: list[T]) -> list[T]:
        """All ranks' items in one list, on every rank."""
        return [item for some in self.gather(items) for item in some]

    def together(self, work: Callable[[], T]) -> list[T]:
        """Run `work` on every rank and gather the results. If it fails on one, it fails on all."""
        try:
            result = work()
            failure = None
        except Exception as error:
            if self.size == 1 or not explains_itself(error):
                raise
            result = None
            failure = error
        outcomes = self.gather((result, failure))
        for _, failure in outcomes:
            if failure is not None:
                raise failure
        return [result for result, _ in outcomes]  # type: ignore[misc]

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 while the others wait. All get its result, or its error."""
        return self.together(lambda: work() if self.is_main else None)[0]  # type: ignore[return-value]


def launch_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """torchrun's variables, as given or as derived from those of `srun`; empty for a lone process."""
    if "RANK" in environment and "WORLD_SIZE" in environment:
        defaults = {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "RANK": "", "WORLD_SIZE": ""}
        return {key: environment.get(key, default) for key, default in defaults.items()}
    # The step's own count: a batch script that calls python directly has SLURM_NTASKS too, but is alone.
    tasks = environment.get("SLURM_STEP_NUM_TASKS", "1")
    if "SLURM_PROCID" not in environment or int(tasks) < 2:
        return {}
    nodes = environment.get("SLURM_STEP_NODELIST") or environment["SLURM_JOB_NODELIST"]
    first_node = re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0]  # gpu[03-05,07],big1 -> gpu03
    port = 20000 + int(environment.get("SLURM_JOB_ID", "0")) % 10000
    return {
        "RANK": environment["SLURM_PROCID"],
        "WORLD_SIZE": tasks,
        "LOCAL_RANK": environment.get("SLURM_LOCALID", "0"),
        "LOCAL_WORLD_SIZE": re.split(r"\D", environment.get("SLURM_STEP_TASKS_PER_NODE", "1"))[0],
        "MASTER_ADDR": environment.get("MASTER_ADDR", first_node),
        "MASTER_PORT": environment.get("MASTER_PORT", str(port)),
    }


def find_world(device_name: str = "auto", threads: int = 0, workers: Workers = 0) -> World:
    """Read the launcher's variables, choose the device, and take this rank's share of the cores."""
    variables = launch_variables(os.environ)
    os.environ.update(variables)
    world = World(
        rank=int(variables.get("RANK", 0)),
        size=int(variables.get("WORLD_SIZE", 1)),
        local_size=int(variables.get("LOCAL_WORLD_SIZE", 1)),
        device=_choose_device(device_name, int(variables.get("LOCAL_RANK", 0))),
    )
    world.spare_cores = share_cores(threads, workers, world.local_size, world.device)
    keep_freed_memory()
    return world


def meet_ranks(world: World) -> dist.Store:
    """The store for `init_process_group`, free of whatever earlier attempts left in the launcher's."""
    store, _, _ = next(dist.rendezvous("env://", world.rank, world.size, timeout=TIMEOUT))
    return dist.PrefixStore(_fresh_prefix(store, world.rank, world.size), store)


def share_cores(threads: int, workers: Workers, local_size: int, device: torch.device) -> int:
    """Set torch's threads; 0 chooses them. Returns the number of loader workers that `auto` stands for."""
    share = _own_cores(local_size)
    on_gpu = device.type == "cuda"
    if on_gpu:
        wanted = min(share - 1, MAX_WORKERS)
    elif multiprocessing.get_start_method() == "fork":
        wanted = min(share // 2, MAX_WORKERS)
    else:  # a worker would have to import everything and be sent the data set, which only a GPU is worth
        wanted = 0

    chosen = os.environ.get("OMP_NUM_THREADS")
    torchrun_default = chosen == "1" and local_size > 1 and "TORCHELASTIC_RUN_ID" in os.environ
    if not threads and (chosen is None or torchrun_default):
        threads = share - wanted if workers == "auto" else share
        if local_size == 1:
            threads = min(threads, torch.get_num_threads())  # torch skips hyperthreads
    if threads:
        torch.set_num_threads(threads)

    fewest = 1 if on_gpu else 0  # a rank that waits for its GPU leaves even its own core free
    return max(min(wanted, share - torch.get_num_threads()), fewest)


def _own_cores(local_size: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share = max(1, cores // local_size)
    if _started_by_srun():  # it may have bound this task to its own cores, which are not to be shared out again
        return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", share)))
    return share


def _started_by_srun() -> bool:
    return "SLURM_LOCALID" in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ


def keep_freed_memory() -> None:
    """glibc gives freed tensors back to the system, and a CPU step then spends up to a tenth on page faults."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # mallopt's names for them
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 512 << 20)


def _fresh_prefix(store: dist.Store, rank: int, size: int) -> str:
    """A name for this attempt, which rank 0 hands to whoever draws a ticket.

    torchrun's store outlives a restart, so ranks would dial the dead ones; and its agents count restarts differently.
    """
    if rank > 0:
        prefix = store.get(f"ticket/{store.add('tickets', 1)}").decode()
        store.add(f"{prefix}/heard", 1)
        return prefix
    prefix = f"attempt-{store.add('attempts', 1)}"
    deadline = time.monotonic() + TIMEOUT.total_seconds()
    answered = 0
    while store.add(f"{prefix}/heard", 0) < size - 1:
        if time.monotonic() > deadline:
            raise TimeoutError(f"not all {size} ranks have started")
        while answered < store.add("tickets", 0):
            answered += 1
            store.set(f"ticket/{answered}", prefix)
        time.sleep(0.01)
    return prefix


def _choose_device(name: str, local_rank: int) -> torch.device:
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if count == 0:
        if name == "cuda":
            raise UserError(f"--device cuda: {_why_no_gpu() or 'there is no GPU here; use --device cpu'}")
        if name == "auto" and (cause := _why_no_gpu()):
            log.warning(f"running on the CPU: {cause}")
        return torch.device("cpu")
    if count == 1 and _started_by_srun():
        local_rank = 0  # srun gave each task its own GPU
    if local_rank >= count:
        raise UserError(f"more processes on this node than its {count} GPUs; lower --nproc_per_node")
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def _why_no_gpu() -> str | None:
    """What keeps torch from a GPU that this machine has."""
    program = shutil.which("nvidia-smi")
    if program is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    try:
        asked = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
        gpu, driver = subprocess.check_output(asked, text=True, timeout=20).splitlines()[0].rsplit(", ", 1)
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        return None
    build = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
    return (
        f"there is a GPU ({gpu}, driver {driver}), but torch {torch.__version__} {build} and cannot use it; "
        "update the driver, or install a build for it as https://pytorch.org/get-started/locally describes"
    )
