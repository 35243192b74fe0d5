from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from tercet.common.config.schedules import Clock
from tercet.common.config.settings import TrainConfig
from tercet.common.distributed import World, _fresh_prefix, launch_variables
from tercet.common.errors import UserError
from tercet.common.loader import Part, Step, Steps, loader_options, to_device
from tercet.common.sampler import ResumableSampler, StepSampler, evaluation_requests
from tercet.common.state import TrainState


def batches_of(size, accumulate=1):
    return SimpleNamespace(seed=0, train=TrainConfig(batch_size=size, accumulate=accumulate))


def steps_of_all_ranks(count, ranks, batch, accumulate, position=0, **options):
    samplers = [
        ResumableSampler(range(count), World(rank, ranks), batches_of(batch, accumulate), **options)
        for rank in range(ranks)
    ]
    return [
        sorted(key for own in step for keys in own for key in keys)
        for step in zip(*(s.steps(position) for s in samplers), strict=True)
    ]


@given(st.integers(1, 60), st.integers(1, 4), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_a_step_holds_the_same_samples_however_it_is_shared_out(count, ranks, batch, accumulate, balanced):
    costs = np.arange(count) % 7 if balanced else None
    steps = steps_of_all_ranks(count, ranks, batch, accumulate, costs=costs)
    assert steps == steps_of_all_ranks(count, 1, ranks * batch * accumulate, 1)
    keys = [key for step in steps for key in step]
    assert {index for _, index in keys} == set(range(count)) and len(set(keys)) == len(keys)
    assert steps_of_all_ranks(count, ranks, batch, accumulate, ranks * batch * accumulate) == steps[1:]


@given(st.integers(0, 40), st.integers(1, 5), st.integers(1, 4))
def test_evaluation_takes_each_sample_once_in_equally_many_rounds(count, batch, ranks):
    requests = [evaluation_requests(count, batch, World(rank, ranks)) for rank in range(ranks)]
    assert sorted(i for own in requests for _, step in own for keys in step for _, i in keys) == list(range(count))
    assert len({len(own) for own in requests}) == 1


def test_weights_set_how_often_a_sample_is_drawn_and_epochs_differ():
    sampler = ResumableSampler(range(100), World(), batches_of(10), weights=np.array([9.0] * 10 + [1 / 9] * 90))
    first = list(sampler)
    assert sum(index < 10 for _, index in first) == 90 and len(set(first)) == len(sampler) == 100
    sampler.set_epoch(1)
    assert [index for _, index in sampler] != [index for _, index in first]


def test_runs_of_like_cost_even_out_the_ranks_and_leave_out_no_sample():
    costs = np.random.default_rng(0).exponential(size=1001)

    def waiting(alike):
        samplers = [
            ResumableSampler(costs, World(rank, 2), batches_of(2), costs=costs, alike=alike) for rank in range(2)
        ]
        assert sorted(samplers[0].order()) == list(range(1001))
        loads = [costs[[index for _, index in sampler]].reshape(-1, 2).sum(1) for sampler in samplers]
        assert abs(np.corrcoef(loads[0], np.arange(251) % 32)[0, 1]) < 0.2  # sizes do not rise through a pool
        return np.abs(loads[0] - loads[1]).mean()

    assert waiting(2) < waiting(1) / 4


def test_steps_start_where_the_state_stands_and_end_with_the_epoch_or_the_run():
    sampler, state = ResumableSampler(range(10), World(), batches_of(4)), TrainState(TrainConfig(max_steps=5), 10, 4)
    steps = StepSampler(sampler, state)
    whole = list(steps)
    assert [clock for clock, _ in whole] == [Clock(0, 0, 0), Clock(1, 0.4, 0.25), Clock(2, 0.8, 0.5)]
    state.count_step()
    assert list(steps) == whole[1:]
    state.count_step(), state.count_step(), state.close_epoch()
    sampler.set_epoch(state.epoch)
    assert [clock for clock, _ in steps] == [Clock(3, 1, 0.75), Clock(4, 1.4, 1)]


class Data:
    step = None

    def __len__(self):
        return 4

    def name(self, index):
        return f"sample {index}"

    def update_step(self, clock):
        self.step = clock.step

    def __getitem__(self, key):
        if key[1] == 0:
            raise UserError("broken")
        return key[1], self.step


@pytest.mark.parametrize("workers", [0, 1])
def test_unreadable_samples_are_named_and_workers_know_their_step(workers):
    requests = [(Clock(5), [[(0, 0), (0, 2)]]), (Clock(6), [[(0, 0)], [(0, 3)]])]
    first, second = DataLoader(Steps(Data(), list), sampler=requests, **loader_options(workers))
    assert (first.parts[0].batch, first.parts[0].names, first.unreadable) == (
        [(2, 5)],
        ["sample 2"],
        {"sample 0": "broken"},
    )
    assert [(part.weight, part.names, part.last) for part in second.parts] == [(0, [], False), (1, ["sample 3"], True)]
    assert second.parts[1].batch == [(3, 6)]


@pytest.mark.parametrize("shared_memory", [10**10, 0])
def test_a_worker_hands_over_tensors_of_any_kind_and_errors_as_they_are(shared_memory, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: namedtuple("Usage", "free")(shared_memory))

    def collate(samples):
        if samples[0][0] == 3:
            raise UserError("plain words")
        turned = torch.arange(6.0).view(2, 3).T
        return {"some": [turned, torch.tensor(True), torch.zeros(0, 3).long(), turned.bfloat16()], "array": np.eye(2)}

    requests = [(Clock(), [[(0, 2)]]), (Clock(), [[(0, 3)]])]
    steps = iter(DataLoader(Steps(Data(), collate), sampler=requests, **loader_options(1)))
    torch.testing.assert_close(next(steps).parts[0].batch, collate([(2, 0)]), atol=0, rtol=0)
    with pytest.raises(UserError, match="^plain words$"):
        next(steps).to(torch.device("cpu"))


def test_tensors_move_inside_containers():
    @dataclass
    class Batch:
        items: dict
        name: str

    Pair = namedtuple("Pair", "left right")
    moved = to_device(Batch({"a": [Pair(torch.ones(1), 2)]}, "x"), torch.device("meta"))
    assert moved.items["a"][0].left.is_meta and moved.items["a"][0].right == 2 and moved.name == "x"


def test_launchers_variables():
    assert launch_variables({}) == launch_variables({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}) == {}
    slurm = {"SLURM_PROCID": "9", "SLURM_STEP_NUM_TASKS": "16", "SLURM_LOCALID": "1", "SLURM_JOB_ID": "123456"}
    slurm |= {"SLURM_JOB_NODELIST": "gpu[03-05,07],big1", "SLURM_STEP_TASKS_PER_NODE": "8(x2)"}
    assert list(launch_variables(slurm).values()) == ["9", "16", "1", "8", "gpu03", "23456"]
    assert launch_variables({**slurm, "RANK": "2", "WORLD_SIZE": "4"})["RANK"] == "2"  # torchrun under srun wins


def test_ranks_agree_on_a_new_prefix_whatever_dead_attempts_left_behind():
    store, seen = torch.distributed.HashStore(), set()
    for _ in range(2):
        store.add("tickets", 1)  # a rank that died while it waited
        with ThreadPoolExecutor(3) as pool:
            [prefix] = set(pool.map(lambda rank: _fresh_prefix(store, rank, 3), range(3)))
        seen.add(prefix)
    assert len(seen) == 2


@pytest.mark.parametrize("needed", [0, 2**62], ids=["shared memory", "pipe"])
def test_a_step_arrives_from_a_worker_as_it_was_made(needed, monkeypatch):
    monkeypatch.setattr("tercet.common.loader.SHARED_BYTES", needed)
    batch = {
        "odd": torch.tensor([True, False, True]),
        "turned": torch.arange(6.0, dtype=torch.float64).view(2, 3).T,
        "nested": [torch.tensor(7), torch.zeros(0, 3), torch.ones(5, dtype=torch.bfloat16)],
    }
    [step] = DataLoader([Step([Part(batch, ["a"])])], **loader_options(1))
    torch.testing.assert_close(step.parts[0].batch, batch, rtol=0, atol=0)
    assert step.parts[0].names == ["a"] and step.parts[0].batch["odd"].is_shared() == (needed == 0)
