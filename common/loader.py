"""Samplers and loaders.

A data set is indexed by `(epoch, index)` and draws a sample's randomness from that key, so a step
sees the same samples whatever the number of ranks and workers, and after any resume.
"""

import dataclasses
import io
import math
import os
import pickle
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, get_worker_info

from .distributed import World
from .errors import UserError, explains_itself
from .schedules import Clock, update_step

Key = tuple[int, int]
Request = tuple[Clock | None, list[list[Key]]]  # a step's time, and its batches
Collate = Callable[[list[Any]], Any]
ALIGNMENT = 64  # bytes
REPEAT_STRIDE = 1_000_003  # added to the epoch of a sample's second draw within one epoch, for fresh randomness


class ResumableSampler(DistributedSampler):
    """A DistributedSampler that deals out whole optimiser steps and can start in the middle of an epoch.

    Step k takes the k-th run of `samples_per_step` from one shuffled order, so 2 ranks of 4 see what 1 rank
    of 8 sees. The last step is filled from the start of the order. `weights` sets how often each sample is
    drawn; `costs` lets the ranks share a step's work evenly.
    """

    def __init__(
        self,
        dataset: Any,
        world: World,
        batch_size: int,
        accumulate: int = 1,
        seed: int = 0,
        weights: np.ndarray | None = None,
        costs: np.ndarray | None = None,
    ) -> None:
        if len(dataset) == 0:
            raise UserError("the training split holds no sample")
        super().__init__(dataset, num_replicas=world.size, rank=world.rank, seed=seed)
        self.batch_size, self.weights, self.costs = batch_size, weights, costs
        self.epoch_size = len(dataset)
        self.samples_per_step = batch_size * accumulate * world.size
        self.steps_per_epoch = math.ceil(self.epoch_size / self.samples_per_step)

    def order(self) -> np.ndarray:
        rng = np.random.default_rng([self.seed, self.epoch])
        order = rng.permutation(self.epoch_size)
        if self.weights is None:
            return order
        # Systematic sampling: each sample is drawn its expected number of times, rounded up or down.
        edges = np.cumsum(self.weights[order])
        marks = (np.arange(self.epoch_size) + rng.random()) * edges[-1] / self.epoch_size
        return rng.permutation(order[np.searchsorted(edges, marks, side="right").clip(max=self.epoch_size - 1)])

    def steps(self, position: int = 0) -> Iterator[list[list[Key]]]:
        """This rank's batches, step by step, after the epoch's first `position` samples."""
        order = np.resize(self.order(), self.epoch_size + self.samples_per_step)
        repeats = _earlier_occurrences(order)
        for start in range(position, self.epoch_size, self.samples_per_step):
            slots = np.arange(start, start + self.samples_per_step)
            if self.costs is not None:
                slots = slots[np.argsort(-self.costs[order[slots]], kind="stable")]
            hands = slots.reshape(-1, self.num_replicas)
            hands[1::2] = hands[1::2, ::-1].copy()  # deal back and forth
            keys = [(self.epoch + REPEAT_STRIDE * int(repeats[slot]), int(order[slot])) for slot in hands[:, self.rank]]
            yield [keys[first : first + self.batch_size] for first in range(0, len(keys), self.batch_size)]

    def all_steps(self, position: int) -> Iterator[tuple[float, list[list[Key]]]]:
        """The same through this epoch and all later ones, each with the epochs that have passed before it."""
        while True:
            for number, batches in enumerate(self.steps(position)):
                yield self.epoch + (position + number * self.samples_per_step) / self.epoch_size, batches
            self.epoch, position = self.epoch + 1, 0

    def __iter__(self) -> Iterator[Key]:
        return (key for step in self.steps() for batch in step for key in batch)

    def __len__(self) -> int:
        return self.steps_per_epoch * self.samples_per_step // self.num_replicas


def _earlier_occurrences(values: np.ndarray) -> np.ndarray:
    order = np.argsort(values, kind="stable")
    counts = np.empty_like(values)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts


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
    clock: Clock | None = None
    failure: Exception | None = None  # for the training process to raise: torch would bury its message in a traceback


class _Steps(Dataset):
    """Reads and collates a whole step, in a worker if there are any."""

    def __init__(self, dataset: Any, collate: Collate, training: bool) -> None:
        self.dataset, self.collate, self.training = dataset, collate, training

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
        step = Step(clock=clock)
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


def load_steps(
    dataset: Any,
    collate: Collate,
    requests: Iterable[Request],
    device: torch.device,
    workers: int,
    training: bool,
) -> Iterator[Step]:
    """The requested steps in order, with their batches on `device`."""
    if workers < 0:
        raise UserError(f"data.workers is {workers}, but must be 0 or more")
    loader = DataLoader(
        _Steps(dataset, collate, training),
        batch_size=None,
        sampler=requests,
        num_workers=workers if requests else 0,
        collate_fn=_pack if workers and requests else _unchanged,  # type: ignore[arg-type]
        worker_init_fn=_leave_signals_to_parent,
        generator=torch.Generator(),  # or each new loader would draw from the training's random stream
    )
    for loaded in loader:
        step = loaded if isinstance(loaded, Step) else _unpack(*loaded)
        if step.failure is not None:
            raise step.failure
        for part in step.parts:
            part.batch = to_device(part.batch, device)
        yield step


def evaluation_requests(count: int, batch_size: int, world: World) -> list[tuple[None, list[list[Key]]]]:
    """Each sample exactly once, in the same batches at any number of ranks. Late rounds may be empty."""
    batches = [[(0, i) for i in range(first, min(first + batch_size, count))] for first in range(0, count, batch_size)]
    return [(None, batches[first + world.rank :][:1]) for first in range(0, len(batches), world.size)]


def to_device(value: Any, device: torch.device) -> Any:
    """Move the tensors inside dicts, lists, tuples and dataclasses."""
    if device.type == "cpu":
        return value
    if isinstance(value, torch.Tensor):
        pin = device.type == "cuda" and value.device.type == "cpu"
        return (value.pin_memory() if pin else value).to(device, non_blocking=True)
    if isinstance(value, dict):
        return {key: to_device(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [to_device(item, device) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [entry.name for entry in dataclasses.fields(value) if entry.init]
        return dataclasses.replace(value, **{name: to_device(getattr(value, name), device) for name in names})
    return value


def _unchanged(step: Any) -> Any:
    return step


def _pack(step: Step) -> tuple[bytes, torch.Tensor | np.ndarray]:
    """All tensors in one, as each that leaves a worker costs the training process a handshake and a mapping."""
    placed: list[tuple[torch.Tensor, int]] = []
    size, outline = 0, io.BytesIO()

    class Packer(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            nonlocal size
            if not isinstance(value, torch.Tensor):
                return None
            placed.append((value, size))
            size += value.nbytes + -value.nbytes % ALIGNMENT
            return value.dtype, value.shape, placed[-1][1]

    Packer(outline).dump(step)
    # Docker gives 64 MB of shared memory, which a few steps in flight can fill. An array goes through the pipe.
    shared = not os.path.isdir("/dev/shm") or shutil.disk_usage("/dev/shm").free > 16 * size
    memory = torch.empty(size, dtype=torch.uint8)
    if shared:
        memory.share_memory_()
    for tensor, offset in placed:
        _view(memory, tensor.dtype, tensor.shape, offset).copy_(tensor)
    return outline.getvalue(), memory if shared else memory.numpy()


def _unpack(outline: bytes, memory: torch.Tensor | np.ndarray) -> Step:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, place: Any) -> torch.Tensor:
            return _view(torch.as_tensor(memory), *place)

    return Unpacker(io.BytesIO(outline)).load()


def _view(memory: torch.Tensor, dtype: torch.dtype, shape: torch.Size, offset: int) -> torch.Tensor:
    return memory[offset : offset + shape.numel() * dtype.itemsize].view(dtype).view(shape)


def _leave_signals_to_parent(_: int) -> None:
    """Ctrl-C and SLURM signal every process. A worker must live on until its parent has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

        def obey_parent() -> None:
            while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
                pass
            os._exit(0)

        threading.Thread(target=obey_parent, daemon=True).start()
