"""Starting a new run from the weights of another."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import nn

from .errors import UserError
from .logs import log
from .optim import is_inside
from .weights import Weights

POSITION_TABLE = re.compile(r"position|pos_embed")


@dataclass
class Remap:
    from_: str  # prefix in the file
    to: str  # prefix in the model


@dataclass
class WarmStartConfig:
    ignore: list[str] = field(default_factory=list)  # modules that keep their fresh weights
    remap: list[Remap] = field(default_factory=list)  # prefixes to rename: [{from: old, to: new}]
    align: Literal["left", "right"] = "left"  # the end at which position tables of different lengths are matched


def warm_start(model: nn.Module, weights: Weights, config: WarmStartConfig) -> dict[str, list[str]]:
    """Copy what fits into `model`. Logs and returns the names that were loaded, resized, skipped and missing."""
    own = model.state_dict()
    for module in config.ignore:
        if not any(is_inside(name, module) for name in [*own, *weights.tensors]):
            raise UserError(f"warm_start.ignore: neither the model nor {weights.path} has a module '{module}'")
    offered = dict(weights.tensors)
    for rule in config.remap:
        matches = [name for name in weights.tensors if not rule.from_ or is_inside(name, rule.from_)]
        if not matches:
            raise UserError(f"warm_start.remap: nothing in {weights.path} starts with '{rule.from_}'")
        for name in matches:
            if offered.get(name) is weights.tensors[name]:
                del offered[name]
        for name in matches:
            rest = name.removeprefix(rule.from_).lstrip(".")
            offered[f"{rule.to.rstrip('.')}.{rest}".strip(".")] = weights.tensors[name]

    outcome: dict[str, list[str]] = {"loaded": [], "resized": [], "skipped": []}
    filled = set()
    for name, tensor in offered.items():
        if name not in own or any(is_inside(name, module) for module in config.ignore):
            outcome["skipped"].append(name)
            continue
        if not tensor.isfinite().all():
            raise UserError(f"{weights.path}: {name} holds NaN or infinity; use other weights")
        change = f"{name} {list(tensor.shape)} -> {list(own[name].shape)}"
        if tensor.shape == own[name].shape:
            own[name].copy_(tensor)
            outcome["loaded"].append(name)
        elif POSITION_TABLE.search(name) and _copy_rows(tensor, own[name], config.align):
            outcome["resized"].append(change)
        else:
            outcome["skipped"].append(change)
            continue
        filled.add(name)
    if not filled:
        raise UserError(
            f"{weights.path}: none of its tensors fits this model (it has '{next(iter(offered), '')}', the model "
            f"'{next(iter(own))}'); use the same --config, or rename with warm_start.remap"
        )
    outcome["missing"] = [name for name in own if name not in filled]
    log.info(f"warm start from {weights.path}")
    for kind, names in outcome.items():
        shown = sorted({name.split(".")[0] for name in names}) if kind == "loaded" else names
        log.info(f"  {kind} {len(names)}" + (": " + ", ".join(shown) if names else ""))
    return outcome


def load_own_weights(model: nn.Module, weights: Weights, keep: Callable[[str], bool] = lambda name: True) -> None:
    """Load strictly: the file must hold exactly the tensors that `keep` chooses, in the model's shapes."""
    own = {name: tensor.shape for name, tensor in model.state_dict().items() if keep(name)}
    stored = {name: tensor.shape for name, tensor in weights.tensors.items()}
    if misfits := [name for name in {**own, **stored} if own.get(name) != stored.get(name)]:
        raise UserError(f"{weights.path}: {misfits[0]} does not fit these settings; leave the model's keys as trained")
    model.load_state_dict(weights.tensors, strict=False)
    log.info(f"loaded {weights.path} (step {weights.metadata.get('step')})")


def _copy_rows(source: torch.Tensor, target: torch.Tensor, align: str) -> bool:
    """Match tables [..., length, width] that differ in length alone."""
    if source.ndim < 2 or (source.shape[:-2], source.shape[-1]) != (target.shape[:-2], target.shape[-1]):
        return False
    length = min(source.shape[-2], target.shape[-2])
    rows = slice(0, length) if align == "left" else slice(-length, None)
    target[..., rows, :] = source[..., rows, :]
    return True
