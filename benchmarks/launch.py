"""Start a training script as real processes, without paying for `import torch` each time.

The ranks are forked from a server that has the libraries loaded, and get torchrun's variables.
"""

import multiprocessing
import os
import random
import runpy
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Job:
    processes: list[Any]
    log: Any

    @property
    def output(self) -> str:
        return Path(self.log.name).read_text(errors="replace")

    @property
    def running(self) -> bool:
        return any(process.is_alive() for process in self.processes)

    def send(self, number: int) -> None:
        for process in self.processes:
            if process.is_alive():
                os.kill(process.pid, number)

    def wait(self, timeout: float = 400) -> list[int]:
        """Each rank's exit status; minus the signal's number if one killed it."""
        deadline = time.monotonic() + timeout
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
        if self.running:
            self.send(signal.SIGKILL)
            raise TimeoutError(f"still running after {timeout} s:\n{self.output}")
        return [process.exitcode for process in self.processes]

    def finish(self, status: int = 0, timeout: float = 400) -> str:
        """The output, once every rank has exited with `status`."""
        statuses = self.wait(timeout)
        if set(statuses) != {status}:
            raise AssertionError(f"exit statuses {statuses}, not {status}:\n{self.output}")
        return self.output


def free_port() -> int:
    """Below the ports that the system hands out, one of which any connection might take before rank 0 does."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(20000, 32000)))
            return probe.getsockname()[1]


def launch(task: str, arguments: Sequence[Any], ranks: int = 1, before: str = "", slurm: bool = False) -> Job:
    """`before` is Python source that each rank runs first, to plant a fault. It can read `RANK`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "benchmarks.preload"])
    job, port = Job([], tempfile.NamedTemporaryFile(suffix=".log")), free_port()  # noqa: SIM115
    for rank in range(ranks):
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        if slurm:
            environment |= {
                "SLURM_PROCID": str(rank),
                "SLURM_STEP_NUM_TASKS": str(ranks),
                "SLURM_JOB_NODELIST": "localhost",
            }
        elif ranks > 1:
            environment |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(ranks)}
        command = [str(ROOT / f"train_{task}.py"), *map(str, arguments)]
        job.processes.append(context.Process(target=_run, args=(command, environment, job.log.name, before, rank)))
        job.processes[-1].start()
    return job


def _run(command: list[str], environment: dict[str, str], log: str, before: str, rank: int) -> None:
    import torch

    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)  # loader workers, as in a process of its own
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    sys.argv = command
    sys.path.insert(0, str(ROOT))
    exec(before, {"RANK": rank})
    runpy.run_path(command[0], run_name="__main__")
