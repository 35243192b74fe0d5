"""The console, log.txt and metrics.jsonl, with TensorBoard and Weights & Biases as options."""

import importlib
import json
import logging
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from .config.settings import LogConfig
from .errors import UserError
from .files import to_json, write_text

ROOT = Path(__file__).resolve().parents[1]
FILE_ONLY = {"file_only": True}

log = logging.getLogger("tercet")


class _Lines(logging.Handler):
    """Prints a record and appends it to the log file. Only rank 0 speaks, except of errors."""

    def __init__(self, rank: int, console: str) -> None:
        super().__init__(logging.INFO if rank == 0 else logging.ERROR)
        self.console = console
        self.path: Path | None = None
        self.backlog: list[str] = []  # lines from before the file was chosen

    def emit(self, record: logging.LogRecord) -> None:
        line = ("warning: " if record.levelno == logging.WARNING else "") + self.format(record)
        line = line.encode(errors="backslashreplace").decode()
        self.backlog.append(line + "\n")
        try:
            if self.path is not None:
                with self.path.open("a", encoding="utf-8") as file:
                    file.writelines(self.backlog)
                self.backlog.clear()
        except OSError:
            pass  # a full disk must not hide the line that reports it
        if not hasattr(record, "file_only"):
            stream = sys.stderr if record.levelno >= logging.WARNING else getattr(sys, self.console)
            encoding = stream.encoding or "utf-8"
            try:
                tqdm.write(line.encode(encoding, "backslashreplace").decode(encoding), file=stream, nolock=True)
                stream.flush()
            except BrokenPipeError:  # as after `| head`: the work goes on, and log.txt has its lines
                silence(stream)


def silence(stream: Any) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def start_logging(rank: int = 0, console: str = "stdout") -> None:
    log.handlers = [_Lines(rank, console)]
    log.setLevel(logging.INFO)
    log.propagate = False


def log_to_file(path: Path, header: str | None = None) -> None:
    for handler in log.handlers:
        if isinstance(handler, _Lines):
            handler.path = path
            if header:
                handler.backlog.insert(0, header + "\n")


def describe_software() -> str:
    state = "not a git checkout"
    if (ROOT / ".git").exists():
        try:
            command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
            state = "git " + subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            state = "git state unknown"
    version = (ROOT / "VERSION").read_text().strip()
    libraries = f"python {platform.python_version()}, torch {torch.__version__}, numpy {np.__version__}"
    return f"tercet {version} ({state}), {libraries}\n$ {shlex.join(sys.argv)}"


def import_extra(module: str, extra: str, wanted_by: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(f"{wanted_by} needs the package {extra}: pip install {extra}") from None


def read_metrics(out: Path) -> list[dict[str, Any]]:
    """The whole lines of metrics.jsonl; a kill may have cut the last one."""
    path = out / "metrics.jsonl"
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}")]


class MetricsWriter:
    """Appends to metrics.jsonl. On any rank but the main one it does nothing."""

    def __init__(self, out: Path, is_main: bool) -> None:
        self.out = out
        self.path = out / "metrics.jsonl"
        self.is_main = is_main
        self.board: Any = None
        self.wandb: Any = None

    def open(self, config: LogConfig, settings: dict[str, Any], lines: int, step: int) -> None:
        """Cuts the file back to the `lines` that the resumed checkpoint had seen."""
        if not self.is_main:
            return
        kept = read_metrics(self.out)[:lines]
        write_text(self.path, "".join(to_json(record) + "\n" for record in kept))
        if config.tensorboard:
            board = import_extra("torch.utils.tensorboard", "tensorboard", "log.tensorboard")
            self.board = board.SummaryWriter(os.fspath(self.out / "tensorboard"), purge_step=step + 1)
        if config.wandb:
            name = json.loads((self.out / "run.json").read_text())["id"]
            wandb = import_extra("wandb", "wandb", "log.wandb")
            self.wandb = wandb.init(project=config.wandb, id=name, resume="allow", dir=self.out, config=settings)

    def write(self, step: int, epoch: int, split: str, values: dict[str, Any]) -> None:
        if not self.is_main:
            return
        with self.path.open("a", encoding="utf-8") as file:
            file.write(to_json({"step": step, "epoch": epoch, "split": split, **values}) + "\n")
        curves = {f"{split}/{name}": value for name, value in values.items() if isinstance(value, int | float)}
        if self.board:
            for name, value in curves.items():
                self.board.add_scalar(name, value, step)
            self.board.flush()
        if self.wandb:
            self.wandb.log(curves, step=step)

    def close(self) -> None:
        if self.board:
            self.board.close()
        if self.wandb:
            self.wandb.finish()
