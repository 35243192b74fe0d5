"""Weights files: one safetensors file that describes itself."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from .config.schedules import Clock
from .config.upgrade import upgrade_config
from .errors import UserError
from .files import replacing, to_json
from .pickles import load_torch
from .shipped import FOLDER, refuse_unshipped, resolve_name

FORMAT_VERSION = 1


@dataclass
class Weights:
    path: Path
    tensors: dict[str, torch.Tensor]
    metadata: dict[str, Any] = field(default_factory=dict)  # empty for another program's file

    @property
    def config(self) -> dict[str, Any]:
        return self.metadata["config"]

    @property
    def clock(self) -> Clock:
        """The time of the last step that was trained."""
        return Clock(**self.metadata.get("clock", {}))


def save_tensors(path: Path, tensors: dict[str, torch.Tensor], metadata: dict[str, str] | None = None) -> None:
    seen: set[int] = set()
    plain = {}
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()  # safetensors refuses tied tensors
        plain[name] = tensor.detach().to("cpu", copy=storage in seen).contiguous()
        seen.add(storage)
    try:
        path.touch()
        mode = path.stat().st_mode
        save_file(plain, path, metadata)
        path.chmod(mode)  # safetensors ignores the umask
    except SafetensorError as error:
        code = re.search(r"os error (\d+)", str(error))
        raise OSError(int(code[1]) if code else 0, str(error), str(path)) from None


def write_weights(path: Path, tensors: dict[str, torch.Tensor], metadata: dict[str, Any]) -> None:
    """`metadata` holds JSON values: `task`, `config`, `step`, and whatever else prediction needs."""
    entries = {key: to_json(value) for key, value in {"format_version": FORMAT_VERSION, **metadata}.items()}
    with replacing(path) as temporary:
        save_tensors(temporary, tensors, entries)


def find_weights(path: Path) -> Path:
    """A run folder stands for its best weights, or for its latest if it is not being validated."""
    path = resolve_name(path)
    if not path.exists() or path.resolve() == FOLDER:
        refuse_unshipped(path)
        raise UserError(f"{path}: no such run folder or weights file")
    if not path.is_dir():
        return path
    latest = path / "model.safetensors"
    best = path / "best.safetensors"
    if best.exists() and (not latest.exists() or _read_safetensors(latest, False).metadata.get("has_best", True)):
        return best
    if not latest.exists():
        raise UserError(f"{path}: holds no model.safetensors; give a run folder that has saved at least once")
    return latest


def read_weights(path: Path | None, task: str | None = None, foreign: bool = False) -> Weights:
    """Read a run folder, .safetensors, .pt or .pth.

    With `task`, it must be Tercet's own file for that task or, with `foreign`, another program's.
    """
    if path is None:
        raise UserError("this stage needs --weights: a run folder, a weights file, or pretrained")
    path = find_weights(path)
    if path.suffix.lower() == ".safetensors":
        weights = _read_safetensors(path, True)
    else:
        weights = Weights(path, _find_state_dict(load_torch(path), path))
    if task is not None and (weights.metadata or not foreign):
        require_task(weights, task)
    return weights


def require_task(weights: Weights, task: str) -> None:
    found = weights.metadata.get("task")
    if found != task:
        what = f"weights of train_{found}.py" if found else "no Tercet settings (it can still warm-start a run)"
        raise UserError(f"{weights.path}: holds {what}; train_{task}.py needs one of its own runs here")


def _read_safetensors(path: Path, with_tensors: bool) -> Weights:
    try:
        with safe_open(path, "pt") as file:
            entries = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()} if with_tensors else {}  # noqa: SIM118
        ours = "format_version" in entries and "task" in entries
        metadata = {key: json.loads(value) for key, value in entries.items()} if ours else {}
    except (SafetensorError, OSError, ValueError) as error:
        raise UserError(f"{path}: not a whole safetensors file ({error}); copy it again") from None
    if metadata.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(f"{path}: has format version {metadata['format_version']}, from a later Tercet; upgrade it")
    if isinstance(metadata.get("config"), dict):
        metadata["config"] = upgrade_config(metadata["task"], metadata["config"])
    return Weights(path, tensors, metadata)


def _find_state_dict(content: Any, path: Path) -> dict[str, torch.Tensor]:
    if isinstance(content, dict):
        for key in ("state_dict", "model", "module"):
            if isinstance(content.get(key), dict):
                return _find_state_dict(content[key], path)
        tensors = {str(name): value for name, value in content.items() if isinstance(value, torch.Tensor)}
        if tensors:
            return {name.removeprefix("module."): value for name, value in tensors.items()}
    raise UserError(f"{path}: holds no tensors by name, neither at the top nor under 'state_dict' or 'model'")
