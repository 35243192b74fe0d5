"""Loading a whole optimiser step at a time, without losing it to one unreadable sample."""

import dataclasses
import gc
import io
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import torch
from torch.utils.data import Dataset, get_worker_info

from .config.schedules import Clock, update_step, update_step_end
from .errors import UserError, explains_itself
from .sampler import Key, Request

Collate = Callable[[list[Any]], Any]
Place = tuple[int, torch.dtype, torch.Size]  # of a tensor in a block of bytes
ALIGNMENT = 64
SHARED_BYTES = 1 << 30  # free in /dev/shm for batches to travel that way; Docker gives 64 MB


class Samples(Protocol):
    """All that training and evaluation ask of a data set. It may also have `update_step(clock)`."""

    def __len__(self) -> int: ...

    def name(self, index: int) -> str:
        """For messages."""

    def __getitem__(self, key: Key) -> Any:
        """`key` is (epoch, index), and seeds whatever is random. Raises DataError if the sample cannot be read."""


class TrainingSamples(Samples, Protocol):
    def fingerprint(self) -> dict[str, Any]:
        """JSON values that tell this data from any other. A resume is refused if they change."""


@dataclass
class Part:
    """One forward pass of a step."""

    batch: Any
    names: list[str]
    weight: float = 1.0  # 0 for a stand-in, which only keeps this rank in step when none of its samples could be read
    last: bool = True


@dataclass
class Step:
    parts: list[Part] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # name -> cause
    clock: Clock = Clock()
    failure: Exception | None = None  # for the training process to raise: torch would bury its message in a traceback

    @property
    def samples(self) -> int:
        return sum(len(part.names) for part in self.parts)

    def pin_memory(self) -> "Step":
        """The DataLoader calls this."""
        for part in self.parts:
            part.batch = _map_tensors(part.batch, lambda tensor: tensor.pin_memory())
        return self

    def to(self, device: torch.device) -> None:
        """Move the batches, or raise what kept a worker from making them."""
        if self.failure is not None:
            raise self.failure
        for part in self.parts:
            part.batch = to_device(part.batch, device)


class Steps(Dataset):
    """Reads and collates a whole step, in a worker if there are any."""

    def __init__(self, dataset: Samples, collate: Collate, training: bool = True) -> None:
        self.dataset = dataset
        self.collate = collate
        self.training = training

    def update_step(self, clock: Clock) -> None:
        update_step(clock, self.dataset)

    def update_step_end(self, clock: Clock) -> None:
        update_step_end(clock, self.dataset)

    def __getitem__(self, request: Request) -> Step:
        try:
            return self._step(*request)
        except Exception as error:
            if get_worker_info() is None or not explains_itself(error):
                raise
            return Step(failure=error)

    def _step(self, clock: Clock | None, batches: list[list[Key]]) -> Step:
        if clock is not None:  # a worker runs ahead on its own copy, so it is told the time of the step it prepares
            update_step(clock, self.dataset)
        step = Step(clock=clock or Clock())
        for keys in batches:
            samples = [(key, self._read(key, step.unreadable)) for key in keys]
            good = [(self.dataset.name(key[1]), sample) for key, sample in samples if sample is not None]
            if good:
                part = Part(self.collate([sample for _, sample in good]), [name for name, _ in good])
            elif self.training:
                part = Part(self.collate([self._stand_in(step.unreadable)] * len(keys)), [], weight=0.0)
            else:
                continue
            part.last = keys is batches[-1]
            step.parts.append(part)
        return step

    def _read(self, key: Key, unreadable: dict[str, str]) -> Any:
        try:
            return self.dataset[key]
        except ValueError as error:
            if not hasattr(error, "exit_status"):
                raise
            unreadable[self.dataset.name(key[1])] = str(error)
            return None

    def _stand_in(self, unreadable: dict[str, str]) -> Any:
        for index in range(len(self.dataset)):
            if (sample := self._read((0, index), {})) is not None:
                return sample
        raise UserError(f"no training sample can be read; the first: {next(iter(unreadable.values()))}")


def loader_options(workers: int, device: torch.device | None = None, ahead: int = 2) -> dict[str, Any]:
    """The rest of a DataLoader's arguments, for a data set of `Steps`. The workers read `ahead` steps, or two each."""
    if workers < 0:
        raise UserError(f"data.workers is {workers}, but must be 0 or more")
    short_of_memory = workers > 0 and os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free < SHARED_BYTES
    return {
        "batch_size": None,
        "num_workers": workers,
        "persistent_workers": workers > 0,  # they keep what they have read
        "prefetch_factor": max(2, ahead // workers) if workers else None,
        "pin_memory": device is not None and device.type == "cuda",  # in a thread of its own, if there are workers
        "collate_fn": partial(_Packed, shared=not short_of_memory) if workers else None,
        "worker_init_fn": _leave_signals_to_parent,
        "generator": torch.Generator(),  # or each new loader would draw from the training's random stream
    }


def to_device(value: Any, device: torch.device) -> Any:
    """Move the tensors inside dicts, lists, tuples and dataclasses."""
    return value if device.type == "cpu" else _map_tensors(value, lambda tensor: tensor.to(device, non_blocking=True))


def _map_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: _map_tensors(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_map_tensors(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [entry.name for entry in dataclasses.fields(value) if entry.init]
        return dataclasses.replace(value, **{name: _map_tensors(getattr(value, name), change) for name in names})
    return value


class _Packed(pickle.Pickler):
    """Arrives as the step that it holds. Its tensors travel in one block, as each block costs a handshake."""

    def __init__(self, step: Step, shared: bool) -> None:
        rest = io.BytesIO()
        super().__init__(rest)
        self.tensors: list[tuple[torch.Tensor, Place]] = []
        self.size = 0
        self.dump(step)
        block = torch.empty(self.size, dtype=torch.uint8)
        for tensor, place in self.tensors:
            _tensor_in(block, place).copy_(tensor)
        self.contents = rest.getvalue(), block if shared else block.numpy()

    def persistent_id(self, value: Any) -> Place | None:
        if type(value) is not torch.Tensor or value.layout != torch.strided or value.requires_grad:
            return None
        place = (self.size, value.dtype, value.shape)
        self.tensors.append((value, place))
        self.size += value.nbytes + -value.nbytes % ALIGNMENT
        return place

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self.contents


def _unpack(rest: bytes, block: Any) -> Step:
    return _Unpacker(rest, torch.as_tensor(block)).load()


class _Unpacker(pickle.Unpickler):
    def __init__(self, rest: bytes, block: torch.Tensor) -> None:
        super().__init__(io.BytesIO(rest))
        self.block = block

    def persistent_load(self, place: Place) -> torch.Tensor:
        return _tensor_in(self.block, place)


def _tensor_in(block: torch.Tensor, place: Place) -> torch.Tensor:
    offset, dtype, shape = place
    return torch.empty(0, dtype=dtype).set_(block.untyped_storage(), offset // dtype.itemsize, shape)  # type: ignore[call-overload]


def _leave_signals_to_parent(_: int) -> None:
    """Ctrl-C and SLURM signal every process. A worker must live on until its parent has saved."""
    sys.setswitchinterval(0.0002)  # the thread that hands over a step must not wait while the next is made
    gc.freeze()  # a forked process that collects its parent's CUDA garbage aborts
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()  # who started this worker; under forkserver, not who forked it
    if parent is None or not hasattr(signal, "sigwaitinfo"):
        return
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def obey_parent() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent.pid:
            pass
        os._exit(0)

    def end_with_parent() -> None:
        parent.join()
        os._exit(0)

    for watch in (obey_parent, end_with_parent):
        threading.Thread(target=watch, daemon=True).start()
