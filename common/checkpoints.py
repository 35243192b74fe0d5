"""Saving and resuming a run."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .checkpoint_files import Checkpoint, named_tensors, prune_checkpoints, read_checkpoint, write_checkpoint
from .config import differences, flatten, to_dict, write_config
from .config.schedules import Clock, restore_clock
from .config.upgrade import is_removed, upgrade_config
from .distributed import World
from .errors import RunError, SaveFirst, UserError
from .exits import StopSignals
from .files import sync, to_json
from .logs import MetricsWriter, log
from .meters import ProgressMeter
from .optim import describe_parameters
from .parallel import is_sharded, whole
from .report import write_report
from .run_folder import copy_source
from .state import Progress, TrainState
from .weights import write_weights

REPORT_SECONDS = 30


@dataclass
class Run:
    """Where a training run writes, and what its files say about it.

    `checkpointed` names what a checkpoint holds: modules, optimisers, and objects whose `state_dict()` is plain JSON.
    The module named "model" is also written as model.safetensors.
    """

    out: Path
    task: str
    config: Any
    world: World
    state: TrainState
    checkpointed: dict[str, Any]
    identity: dict[str, Any]  # the model's settings and the data's fingerprint: a resume is refused if they change
    precision: torch.dtype = torch.float32  # of the forward pass
    metadata: dict[str, Any] = field(default_factory=dict)  # for the weights files, such as class names
    keep: Callable[[str], bool] = lambda name: True  # which of the model's tensors are worth storing

    def __post_init__(self) -> None:
        self.identity = json.loads(to_json({**self.identity, "optim.name": self.config.optim.name}))
        self.progress = ProgressMeter(self.world)
        self.checkpointed["meters"] = self.progress
        self.metrics = MetricsWriter(self.out, self.world.is_main)
        self.stop = StopSignals(self.config.train.time_limit, self.state, self.world)


def load_checkpoint(checkpoint: Checkpoint | None, run: Run) -> None:
    """Fill the run's parts and state from the checkpoint, if there is one, and record the settings that now apply."""
    out, world, state = run.out, run.world, run.state
    size = f"{state.total_steps} steps of {state.samples_per_step} samples on {world.size} x {world.device.type}"
    log.info(f"{describe_parameters(run.checkpointed['model'])}; {size}")
    if checkpoint:
        _resume(*checkpoint, run)
    elif world.on_main((out / "model.safetensors").exists):
        raise UserError(
            f"{out} holds trained weights but no checkpoint to resume from; "
            f"start a new --out, with --weights {out} to build on them"
        )
    world.on_main(lambda: write_config(out, to_dict(run.config)))
    if run.config.log.copy_source and not world.on_main((out / "source.zip").exists):
        world.on_main(lambda: copy_source(out))
    if checkpoint:  # a kill may have come between the checkpoint and the files that follow it
        _publish(run)


def save_checkpoint(run: Run) -> None:
    """Write a checkpoint, then the latest weights and the report. All ranks call this together."""
    state, world = run.state, run.world
    name = f"step-{state.step:08d}" + ("-closed" if state.closed_step == state.step else "")
    if name == state.saved:
        return
    model = run.checkpointed["model"]
    tensors = named_tensors(run.checkpointed, left_out={key for key in model.state_dict() if not run.keep(key)})
    _require_finite(tensors, state, world)
    try:
        record = dict(
            progress={entry.name: getattr(state, entry.name) for entry in fields(Progress)},
            clock=asdict(state.clock),
            metric_lines=world.on_main(lambda: _lines_on_disk(run.metrics.path)),
            identity=run.identity,
            config=to_dict(run.config),
            **{kind: part.state_dict() for kind, part in _plain(run.checkpointed).items()},
        )
        write_checkpoint(run.out / "checkpoints" / name, tensors, record, world, is_sharded(model))
        state.saved = name
        _publish(run)
    except OSError as error:
        raise RunError(
            f"could not save step {state.step} in {run.out}: {error.strerror or error}. The last good "
            "checkpoint is whole: free some disk space, then run the same command"
        ) from None


@contextmanager
def save_before_stopping(run: Run) -> Iterator[None]:
    """Around the training loop: a signal, the time limit or too many bad samples cost no finished step.

    The run's metrics and its progress bar are open inside it.
    """
    state = run.state
    run.world.together(lambda: run.metrics.open(run.config.log, to_dict(run.config), state.metric_lines, state.step))
    with closing(run.metrics), closing(run.progress), run.stop.listening():
        run.progress.begin(state.schedule_step, state.total_steps)
        try:
            yield
        except SaveFirst as reason:
            if reason.saves:
                save_checkpoint(run)
            raise


def save_weights(name: str, model: nn.Module, run: Run) -> None:
    """Write `model` as one plain file that describes itself. All ranks call this together."""
    state, world = run.state, run.world
    weights = {key: tensor for key, tensor in model.state_dict().items() if run.keep(key)}
    _require_finite(weights, state, world)
    gathered = ((key, whole(tensor)) for key, tensor in weights.items())
    tensors = {key: tensor.cpu() for key, tensor in gathered if world.is_main}
    about = {
        "task": run.task,
        "config": to_dict(run.config),
        "step": state.step,
        "clock": asdict(state.clock),
        "has_best": state.best is not None and run.config.eval.mode != "none" and run.config.train.keep_best,
    }
    world.on_main(lambda: write_weights(run.out / name, tensors, about | run.metadata))


def _resume(folder: Path, record: dict[str, Any], run: Run) -> None:
    out, state, parts = run.out, run.state, run.checkpointed
    # A key that the stored run does not know came with a later release, and `upgrade_config` has filled it in.
    stored, present = flatten(record["identity"]), flatten(run.identity)
    stored = {key: value for key, value in stored.items() if not is_removed(run.task, key)}
    if changed := differences(stored, {key: value for key, value in present.items() if key in stored}):
        raise UserError(
            f"{out} holds a run with another model or data set ({'; '.join(changed)}). "
            f"Restore those, or start a new run with another --out (and --weights {out} to build on it)"
        )
    read_checkpoint(folder, record, parts, run.world)
    for kind, part in _plain(parts).items():
        if kind not in record:
            raise UserError(f"{folder}: holds no '{kind}'; start a new --out, with --weights {out} to build on it")
        if record[kind]:  # a scaler that was switched off has no state
            part.load_state_dict(record[kind])
    vars(state).update(record["progress"])
    state.clock = Clock(**record["clock"])
    state.metric_lines = record["metric_lines"]
    state.saved = folder.name
    restore_clock(state.clock, *(part for part in parts.values() if isinstance(part, nn.Module)))

    log.info(f"resumed from {folder} at step {state.step}, epoch {state.epoch}")
    for change in differences(upgrade_config(run.task, record["config"]), to_dict(run.config)):
        log.info(f"  changed {change}")
        if change.startswith(("eval.mode", "eval.limit", "eval.training_limit")):
            state.best = None  # scores of another kind do not compare
    if state.finished:
        log.info("this run is complete; raise train.epochs or train.max_steps to extend it")


def _publish(run: Run) -> None:
    save_weights("model.safetensors", run.checkpointed["model"], run)
    if run.world.is_main:
        prune_checkpoints(run.out / "checkpoints")
        page = run.out / "report.html"
        stale = not page.exists() or time.time() - page.stat().st_mtime > REPORT_SECONDS
        if stale or run.state.closed_step == run.state.step:
            write_report(run.out)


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
