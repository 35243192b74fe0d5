import multiprocessing
import os

import pytest
import torch

from common.distributed import share_cores


@pytest.mark.parametrize(
    ("cores", "ranks", "device", "threads", "workers", "start", "expected"),
    [
        (2, 1, "cpu", 0, "auto", "fork", (1, 1)),
        (2, 2, "cpu", 0, "auto", "fork", (1, 0)),
        (2, 1, "cpu", 0, 0, "fork", (2, 0)),
        (2, 1, "cpu", 2, "auto", "fork", (2, 0)),
        (2, 1, "cpu", 0, "auto", "spawn", (2, 0)),
        (1, 1, "cpu", 0, "auto", "fork", (1, 0)),
        (64, 1, "cpu", 0, "auto", "fork", (56, 8)),
        (32, 8, "cuda", 0, "auto", "fork", (1, 3)),
    ],
)
def test_threads_and_workers_share_the_cores(monkeypatch, cores, ranks, device, threads, workers, start, expected):
    chosen = [cores]
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda: start)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    monkeypatch.setattr(torch, "get_num_threads", lambda: chosen[-1])
    spare = share_cores(threads, workers, ranks, torch.device(device))
    assert (chosen[-1], spare) == expected
