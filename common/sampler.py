"""Which samples each rank takes at each step.

A data set is indexed by `(epoch, index)` and draws a sample's randomness from that key, so a step
sees the same samples whatever the number of ranks and workers, and after any resume.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler

from .config.schedules import Clock
from .distributed import World
from .errors import UserError
from .state import TrainState

Key = tuple[int, int]
Request = tuple[Clock | None, list[list[Key]]]  # a step's time, and its batches
POOLED_RUNS = 64  # are sorted by cost at a time, so that a sample has other neighbours in each epoch
REPEAT_STRIDE = 1_000_003  # added to the epoch of a sample's second draw within one epoch, for fresh randomness


class ResumableSampler(DistributedSampler):
    """A DistributedSampler that deals out whole optimiser steps and can start in the middle of an epoch.

    Step k takes the k-th run of `samples_per_step` from one shuffled order, so 2 ranks of 4 see what 1 rank
    of 8 sees. The last step is filled from the start of the order. `weights` sets how often each sample is
    drawn; `costs` lets the ranks share a step's work evenly, and more so if samples come in runs of `alike` that
    cost about the same.
    """

    def __init__(
        self,
        dataset: Any,
        world: World,
        config: Any,
        weights: np.ndarray | None = None,
        costs: np.ndarray | None = None,
        alike: int = 1,
    ) -> None:
        """`config` is a script's, with `seed`, `train.batch_size` and `train.accumulate`."""
        if len(dataset) == 0:
            raise UserError("the training split holds no sample")
        super().__init__(dataset, num_replicas=world.size, rank=world.rank, seed=config.seed)
        self.batch_size = config.train.batch_size
        self.weights = weights
        self.costs = costs
        self.alike = alike
        self.epoch_size = len(dataset)
        self.samples_per_step = self.batch_size * config.train.accumulate * world.size
        self.steps_per_epoch = math.ceil(self.epoch_size / self.samples_per_step)

    def order(self) -> np.ndarray:
        rng = np.random.default_rng([self.seed, self.epoch])
        order = rng.permutation(self.epoch_size)
        if self.weights is not None:
            # Systematic sampling: each sample is drawn its expected number of times, rounded up or down.
            edges = np.cumsum(self.weights[order])
            marks = (np.arange(self.epoch_size) + rng.random()) * edges[-1] / self.epoch_size
            order = rng.permutation(order[np.searchsorted(edges, marks, side="right").clip(max=self.epoch_size - 1)])
        if self.alike > 1 and self.costs is not None:
            runs = order[: len(order) - len(order) % self.alike]
            pools = np.arange(len(runs)) // (POOLED_RUNS * self.alike)
            runs[:] = rng.permutation(runs[np.lexsort((self.costs[runs], pools))].reshape(-1, self.alike)).ravel()
        return order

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

    def __iter__(self) -> Iterator[Key]:
        return (key for step in self.steps() for batch in step for key in batch)

    def __len__(self) -> int:
        return self.steps_per_epoch * self.samples_per_step // self.num_replicas


class StepSampler:
    """What a DataLoader asks for: the steps that are left of the sampler's epoch, from where `state` stands."""

    def __init__(self, sampler: ResumableSampler, state: TrainState) -> None:
        self.sampler, self.state = sampler, state

    def __iter__(self) -> Iterator[Request]:
        state = self.state
        offset = state.config.progress_offset
        # Taken now, as a loader reads ahead of the state.
        epoch = self.sampler.epoch
        step = state.step
        first = state.schedule_step
        position = state.position
        left = min(state.total_steps - first, math.ceil((state.epoch_end - position) / state.samples_per_step))
        for ahead, batches in zip(range(left), self.sampler.steps(position), strict=False):
            epochs = epoch + (position + ahead * state.samples_per_step) / state.epoch_size
            share = (first + ahead) / max(state.total_steps - 1, 1)
            yield Clock(step + ahead, epochs, offset + (1 - offset) * share), batches


def evaluation_requests(count: int, batch_size: int, world: World) -> list[tuple[None, list[list[Key]]]]:
    """Each sample exactly once, in the same batches at any number of ranks. Late rounds may be empty."""
    batches = [[(0, i) for i in range(first, min(first + batch_size, count))] for first in range(0, count, batch_size)]
    return [(None, batches[first + world.rank :][:1]) for first in range(0, len(batches), world.size)]


def seed_torch(device: torch.device, *key: int) -> None:
    """Seeding each step leaves no random state to store, and none that depends on the number of ranks."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _earlier_occurrences(values: np.ndarray) -> np.ndarray:
    order = np.argsort(values, kind="stable")
    counts = np.empty_like(values)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts
