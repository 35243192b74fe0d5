import multiprocessing
import os

import pytest
import torch

from tercet.common.distributed import find_world, share_cores
from tercet.common.logs import start_logging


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
        (8, 8, "cuda", 0, "auto", "fork", (1, 1)),
        (4, 1, "cuda", 0, "auto", "forkserver", (1, 3)),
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


def test_a_task_that_srun_has_bound_to_its_cores_uses_them_all(monkeypatch):
    for name, value in {"SLURM_LOCALID": "3", "SLURM_CPUS_PER_TASK": "6", "OMP_NUM_THREADS": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda: "fork")
    assert share_cores(0, "auto", 8, torch.device("cuda")) == 5


def test_a_gpu_that_torch_cannot_use_is_named(monkeypatch, tmp_path, capsys):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4, 535.104.05'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    start_logging()
    assert find_world("cpu", 1).device.type == "cpu" and capsys.readouterr().err == ""
    assert find_world("auto", 1).device.type == "cpu" and "Tesla T4, driver 535" in capsys.readouterr().err
    with pytest.raises(ValueError, match="Tesla T4.*update the driver"):
        find_world("cuda", 1)
