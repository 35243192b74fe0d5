"""Saving and resuming a run.

`parts` names what a checkpoint holds: modules, optimisers, and objects whose `state_dict()` is plain JSON. The module
named "model" is also written as model.safetensors.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .checkpoint_files import Checkpoint, named_tensors, prune_checkpoints, read_checkpoint, write_checkpoint
from .config import differences, flatten, to_dict
from .config.schedules import Clock, restore_clock
from .distributed import World
from .errors import RunError, SaveFirst, UserError
from .files import sync, to_json
from .logs import log
from .optim import describe_parameters
from .parallel import is_sharded, whole
from .report import write_report
from .run_folder import copy_source, write_config
from .state import Progress, TrainState
from .weights import write_weights

REPORT_SECONDS = 30


@dataclass
class RunInfo:
    """What a run's files say about it."""

    out: Path
    task: str
    config: Any
    identity: dict[str, Any]  # the model's settings and the data's fingerprint: a resume is refused if they change
    metadata: dict[str, Any] = field(default_factory=dict)  # for the weights files, such as class names
    keep: Callable[[str], bool] = lambda name: True  # which of the model's tensors are worth storing

    def __post_init__(self) -> None:
        self.identity = json.loads(to_json({**self.identity, "optim.name": self.config.optim.name}))


def load_checkpoint(
    checkpoint: Checkpoint | None, info: RunInfo, parts: dict[str, Any], state: TrainState, world: World
) -> None:
    """Fill `parts` and `state` from the checkpoint, if there is one, and record the settings that now apply."""
    out, settings = info.out, to_dict(info.config)
    size = f"{state.total_steps} steps of {state.samples_per_step} samples on {world.size} x {world.device.type}"
    log.info(f"{describe_parameters(parts['model'])}; {size}")
    if checkpoint:
        _resume(*checkpoint, info, parts, state, world)
    elif world.on_main((out / "model.safetensors").exists):
        raise UserError(
            f"{out} holds trained weights but no checkpoint to resume from; "
            f"start a new --out, with --weights {out} to build on them"
        )
    world.on_main(lambda: write_config(out, settings))
    if info.config.log.copy_source:
        world.on_main(lambda: None if (out / "source.zip").exists() else copy_source(out))
    if checkpoint:  # a kill may have come between the checkpoint and the files that follow it
        _publish(info, parts["model"], state, world)


def save_checkpoint(info: RunInfo, parts: dict[str, Any], state: TrainState, world: World) -> None:
    """Write a checkpoint, then the latest weights and the report. All ranks call this together."""
    name = f"step-{state.step:08d}" + "-closed" * (state.closed_step == state.step)
    if name == state.saved:
        return
    tensors = named_tensors(parts, {key for key in parts["model"].state_dict() if not info.keep(key)})
    _require_finite(tensors, state, world)
    try:
        record = dict(
            progress={entry.name: getattr(state, entry.name) for entry in fields(Progress)},
            clock=asdict(state.clock),
            metric_lines=world.on_main(lambda: _lines_on_disk(info.out / "metrics.jsonl")),
            identity=info.identity,
            config=to_dict(info.config),
            **{kind: part.state_dict() for kind, part in _plain(parts).items()},
        )
        write_checkpoint(info.out / "checkpoints" / name, tensors, record, world, is_sharded(parts["model"]))
        state.saved = name
        _publish(info, parts["model"], state, world)
    except OSError as error:
        raise RunError(
            f"could not save step {state.step} in {info.out}: {error.strerror or error}. The last good "
            "checkpoint is whole: free some disk space, then run the same command"
        ) from None


@contextmanager
def save_before_stopping(info: RunInfo, parts: dict[str, Any], state: TrainState, world: World) -> Iterator[None]:
    """Around the training loop: a signal, the time limit or too many bad samples cost no finished step."""
    try:
        yield
    except SaveFirst as reason:
        if reason.saves:
            save_checkpoint(info, parts, state, world)
        raise


def save_weights(name: str, model: nn.Module, info: RunInfo, state: TrainState, world: World) -> None:
    """Write `model` as one plain file that describes itself. All ranks call this together."""
    weights = {key: tensor for key, tensor in model.state_dict().items() if info.keep(key)}
    _require_finite(weights, state, world)
    gathered = ((key, whole(tensor)) for key, tensor in weights.items())
    tensors = {key: tensor.cpu() for key, tensor in gathered if world.is_main}
    about = {"task": info.task, "config": to_dict(info.config), "step": state.step, "clock": asdict(state.clock)}
    about["has_best"] = state.best is not None and info.config.eval.mode != "none"
    world.on_main(lambda: write_weights(info.out / name, tensors, about | info.metadata))


def _resume(
    folder: Path, record: dict[str, Any], info: RunInfo, parts: dict[str, Any], state: TrainState, world: World
) -> None:
    # A key that the stored run does not know came with a later version, whose default is the old behaviour.
    stored = flatten(record["identity"])
    present = {key: value for key, value in flatten(info.identity).items() if key in stored}
    if changed := differences(stored, present):
        raise UserError(
            f"{info.out} holds a run with another model or data set ({'; '.join(changed)}). "
            f"Restore those, or start a new run with another --out (and --weights {info.out} to build on it)"
        )
    read_checkpoint(folder, record, parts, world)
    for kind, part in _plain(parts).items():
        if kind not in record:
            raise UserError(f"{folder}: holds no '{kind}'; start a new --out, with --weights {info.out} to build on it")
        if record[kind]:  # a scaler that was switched off has no state
            part.load_state_dict(record[kind])
    vars(state).update(record["progress"])
    state.clock, state.metric_lines, state.saved = Clock(**record["clock"]), record["metric_lines"], folder.name
    restore_clock(state.clock, *(part for part in parts.values() if isinstance(part, nn.Module)))
    log.info(f"resumed from {folder} at step {state.step}, epoch {state.epoch}")
    for change in differences(record["config"], to_dict(info.config)):
        log.info(f"  changed {change}")
        if change.startswith(("eval.mode", "eval.limit", "eval.training_limit")):
            state.best = None  # scores of another kind do not compare
    if state.finished:
        log.info("this run is complete; raise train.epochs or train.max_steps to extend it")


def _publish(info: RunInfo, model: nn.Module, state: TrainState, world: World) -> None:
    save_weights("model.safetensors", model, info, state, world)
    if world.is_main:
        prune_checkpoints(info.out / "checkpoints")
        page = info.out / "report.html"
        if state.closed_step == state.step or not page.exists() or time.time() - page.stat().st_mtime > REPORT_SECONDS:
            write_report(info.out)


def _plain(parts: dict[str, Any]) -> dict[str, Any]:
    return {kind: part for kind, part in parts.items() if not isinstance(part, nn.Module | torch.optim.Optimizer)}


def _lines_on_disk(path: Path) -> int:
    if not path.exists():
        return 0
    sync(path)
    return path.read_bytes().count(b"\n")


def _require_finite(tensors: dict[str, Any], state: TrainState, world: World) -> None:
    local = [tensor.to_local() if hasattr(tensor, "to_local") else tensor for tensor in tensors.values()]
    if world.sum([not all(tensor.isfinite().all() for tensor in local)])[0]:
        raise RunError(f"the weights overflowed by step {state.step}, and were not saved; lower optim.lr")
