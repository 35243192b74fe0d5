"""Checkpoints on disk. Each is a folder that appears whole or not at all, and carries its checksums.

    checkpoints/step-00000200/state.json           progress, scaler, identity, checksums
                              state.safetensors    `model/<name>` and `optimizer/<parameter>/<slot>`

A sharded run writes one safetensors file a rank through torch.distributed.checkpoint. Either kind loads into
either kind of run, on any number of processes.
"""

import hashlib
import json
import os
import re
import shutil
import warnings
from collections.abc import Container
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from .distributed import World
from .errors import UserError
from .files import PARTIAL, sha256, sync
from .logs import log
from .weights import save_tensors

FORMAT_VERSION = 1
KEPT = 2
NAME = re.compile(r"step-\d{8,}(-closed)?")
Checkpoint = tuple[Path, dict[str, Any]]  # a folder, and its state.json


def named_tensors(parts: dict[str, Any], left_out: Container[str] = ()) -> dict[str, torch.Tensor]:
    """The tensors of the modules and optimisers among `parts`, under their names in a checkpoint."""
    tensors: dict[str, torch.Tensor] = {}
    for kind, part in parts.items():
        if isinstance(part, nn.Module):
            tensors |= {f"{kind}/{name}": value for name, value in part.state_dict().items() if name not in left_out}
        elif isinstance(part, torch.optim.Optimizer):
            for name, parameter in _parameters(parts).items():
                slots = part.state.get(parameter, {})
                tensors |= {f"{kind}/{name}/{slot}": value for slot, value in slots.items() if value is not None}
    return tensors


def write_checkpoint(
    folder: Path, tensors: dict[str, torch.Tensor], state: dict[str, Any], world: World, sharded: bool = False
) -> None:
    """All ranks call this together."""
    partial = folder.with_name(f".{folder.name}{PARTIAL}")

    def begin() -> None:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        if not sharded:
            save_tensors(partial / "state.safetensors", tensors)

    def commit() -> None:
        files = sorted(path for path in partial.rglob("*") if path.is_file())
        record = {
            "format_version": FORMAT_VERSION,
            "sharded": sharded,
            "files": {path.relative_to(partial).as_posix(): sha256(path) for path in files},
            **state,
        }
        (partial / "state.json").write_text(json.dumps({**record, "checksum": _checksum(record)}, indent=1))
        for path in (*files, partial / "state.json", partial):
            sync(path)
        if folder.exists():
            _remove(folder)
        os.rename(partial, folder)
        sync(folder.parent)

    try:
        world.on_main(begin)
        if sharded:
            _save_shards(partial, tensors, world)
        world.on_main(commit)
    finally:
        if world.is_main:
            shutil.rmtree(partial, ignore_errors=True)


def list_checkpoints(root: Path) -> list[Path]:
    """Oldest first."""
    return sorted(path for path in root.glob("step-*") if NAME.fullmatch(path.name))


def prune_checkpoints(root: Path) -> None:
    for folder in list_checkpoints(root)[:-KEPT]:
        _remove(folder)


def newest_checkpoint(root: Path) -> Checkpoint | None:
    """The newest checkpoint that passes its checksums, and its state. Damaged ones are set aside, not deleted."""
    for leftover in root.glob(f".*{PARTIAL}"):
        shutil.rmtree(leftover, ignore_errors=True)
    damaged: dict[Path, str] = {}
    for folder in reversed(list_checkpoints(root)):
        try:
            state = _verified_state(folder)
        except UserError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            damaged[folder] = str(error)
            continue
        for bad, cause in damaged.items():
            log.warning(f"checkpoint {bad} is damaged ({cause}); using {folder.name} instead")
            shutil.rmtree(root / f"damaged-{bad.name}", ignore_errors=True)
            bad.rename(root / f"damaged-{bad.name}")
        return folder, state
    if damaged:
        causes = "; ".join(f"{folder.name}: {cause}" for folder, cause in damaged.items())
        raise UserError(f"{root}: every checkpoint is damaged ({causes}); warm-start a new --out with --weights")
    return None


def read_checkpoint(folder: Path, state: dict[str, Any], parts: dict[str, Any], world: World) -> None:
    """Fill the modules and optimisers in place. The learning rates stay those of the present settings."""
    weights = named_tensors(parts)
    parameters = _parameters(parts)
    stored = _shard_templates(folder) if state["sharded"] else load_file(folder / "state.safetensors")
    if lacking := {key.split("/")[0] for key in weights} - {key.split("/")[0] for key in stored}:
        raise UserError(f"{folder}: holds no '{min(lacking)}'; start a new --out, with --weights to build on this run")
    targets = {}
    for key, tensor in stored.items():
        kind, name, *slot = key.split("/")
        like = parameters.get(name) if slot else weights.get(key)
        if kind not in parts or like is None or (slot != ["step"] and tensor.shape != like.shape):
            raise UserError(f"{folder}: its tensor {key} does not fit this model; use a new --out")
        targets[key] = like
        if slot:
            targets[key] = torch.zeros((), device=world.device) if slot == ["step"] else torch.zeros_like(like)
            parts[kind].state[like][slot[0]] = targets[key]
    if state["sharded"]:
        import torch.distributed.checkpoint as dcp

        reader = dcp.HuggingFaceStorageReader(str(folder))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            dcp.load(targets, storage_reader=reader, process_group=world.host_group)
        return
    for key, target in targets.items():
        source = stored[key].to(world.device)
        if hasattr(target, "placements"):
            from torch.distributed.tensor import distribute_tensor

            source = distribute_tensor(source, target.device_mesh, target.placements, src_data_rank=None)  # type: ignore[attr-defined]
        target.copy_(source)


def _parameters(parts: dict[str, Any]) -> dict[str, nn.Parameter]:
    modules = {"" if kind == "model" else kind: part for kind, part in parts.items() if isinstance(part, nn.Module)}
    return {name: value for prefix, module in modules.items() for name, value in module.named_parameters(prefix)}


def _save_shards(folder: Path, tensors: dict[str, torch.Tensor], world: World) -> None:
    import torch.distributed.checkpoint as dcp

    # The safetensors writer, because the default one keeps its index in a pickle.
    writer = dcp.HuggingFaceStorageWriter(str(folder), save_distributed=True)
    try:
        dcp.save(tensors, storage_writer=writer, process_group=world.host_group)
    except dcp.CheckpointException as error:
        raise OSError(str(next(iter(error.failures.values()))[0])) from None


def _shard_templates(folder: Path) -> dict[str, torch.Tensor]:
    import torch.distributed.checkpoint as dcp

    entries: dict[str, Any] = dcp.HuggingFaceStorageReader(str(folder)).read_metadata().state_dict_metadata
    return {key: torch.empty(entry.size, device="meta") for key, entry in entries.items()}


def _verified_state(folder: Path) -> dict[str, Any]:
    state = json.loads((folder / "state.json").read_text())
    if state.pop("checksum") != _checksum(state):
        raise ValueError("state.json fails its checksum")
    if state["format_version"] > FORMAT_VERSION:
        raise UserError(f"{folder}: has format version {state['format_version']}, from a later Tercet; upgrade it")
    for name, digest in state["files"].items():
        if sha256(folder / name) != digest:
            raise ValueError(f"{name} fails its checksum")
    return state


def _checksum(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


def _remove(folder: Path) -> None:
    """Rename first, so that a kill leaves no half of a checkpoint under its name."""
    doomed = folder.with_name(f".{folder.name}.old{PARTIAL}")
    shutil.rmtree(doomed, ignore_errors=True)
    folder.rename(doomed)
    shutil.rmtree(doomed)
