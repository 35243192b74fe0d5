"""Optimisers, the learning rate of every step as one array, and the precision of the forward pass."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from .config import require
from .config.settings import TrainConfig
from .errors import UserError
from .logs import log
from .muon import Muon

MAX_LISTED = 10_000_000  # 80 MB


@dataclass
class GroupConfig:
    lr: float | None = None  # peak rate of this module; 0 freezes it, with its BatchNorms' statistics
    weight_decay: float | None = None  # its weight decay


@dataclass
class OptimConfig:
    name: Literal["adamw", "adam", "sgd", "muon"] = "adamw"  # the optimiser; muon leaves all but matrices to AdamW
    lr: float = 1e-3  # peak learning rate
    weight_decay: float = 0.01  # of matrices and convolutions
    decay_all: bool = False  # also of norms and biases, as the originals do
    betas: tuple[float, float] = (0.9, 0.95)  # of Adam and AdamW
    eps: float = 1e-8  # of Adam and AdamW
    momentum: float = 0.9  # of SGD
    clip: float = 1.0  # largest gradient norm; 0 turns clipping off
    groups: dict[str, GroupConfig] = field(default_factory=dict)  # by module: {encoder: {lr: 1e-4, weight_decay: 0}}
    schedule: Literal["cosine", "restarts", "polynomial", "step", "constant"] = "cosine"  # after the warm-up
    warmup_steps: int = 0  # length of the warm-up in steps
    warmup_epochs: float = 0.0  # or in epochs, if warmup_steps is 0
    warmup_ratio: float = 0.0  # or as a share of the run, if both are 0
    warmup_to_peak: bool = False  # the warm-up's last step has the peak rate, as in PPT, and not the step after it
    start_lr: float = 0.0  # where the warm-up starts
    min_lr: float = 0.0  # floor of the decay
    by_epoch: bool = False  # the rate changes only between epochs
    cycles: int = 2  # cosine cycles of `restarts`
    power: float = 0.9  # exponent of `polynomial`
    milestones: list[float] = field(default_factory=lambda: [0.6, 0.85])  # shares of the run at which `step` drops
    gamma: float = 0.1  # factor of each drop

    def __post_init__(self) -> None:
        for key in ("lr", "eps", "cycles", "power", "gamma"):
            require(getattr(self, key) > 0, f"optim.{key}", getattr(self, key), "above 0")
        for key in ("weight_decay", "momentum", "clip", "warmup_steps", "warmup_epochs", "start_lr", "min_lr"):
            require(getattr(self, key) >= 0, f"optim.{key}", getattr(self, key), "0 or more")
        for key, shares in (("betas", self.betas), ("milestones", self.milestones)):
            require(all(0 <= share < 1 for share in shares), f"optim.{key}", list(shares), "between 0 and 1")
        require(0 <= self.warmup_ratio <= 1, "optim.warmup_ratio", self.warmup_ratio, "between 0 and 1")


def lr_array(config: OptimConfig, total_steps: int, steps_per_epoch: int) -> np.ndarray:
    """The rate of each step. Past MAX_LISTED steps, an array that works out the rates when they are asked for."""
    rates = partial(_rates, config, total_steps, steps_per_epoch)
    return rates(np.arange(total_steps)) if total_steps <= MAX_LISTED else _Unlisted(rates, range(total_steps))  # type: ignore[return-value]


@dataclass
class _Unlisted:
    rates: Callable[[np.ndarray], np.ndarray]
    steps: range

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int | slice) -> np.ndarray:
        return self.rates(np.array(self.steps[index]))[()]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self[:]


def _rates(config: OptimConfig, total_steps: int, steps_per_epoch: int, steps: np.ndarray) -> np.ndarray:
    if config.by_epoch:
        steps = steps - steps % steps_per_epoch
    warmup = round(config.warmup_steps or config.warmup_epochs * steps_per_epoch or config.warmup_ratio * total_steps)
    elapsed = np.maximum(steps - warmup, 0) / max(total_steps - warmup, 1)  # 0..1 after the warm-up
    floor = min(config.min_lr, config.lr)
    if config.schedule == "step":
        drops = sum((steps >= share * total_steps for share in config.milestones), np.zeros(steps.shape))
        rates = np.maximum(config.lr * config.gamma**drops, floor)
    else:
        shape = {
            "cosine": (1 + np.cos(np.pi * elapsed)) / 2,
            "restarts": (1 + np.cos(np.pi * (elapsed * config.cycles % 1))) / 2,
            "polynomial": (1 - elapsed) ** config.power,
            "constant": np.ones(steps.shape),
        }[config.schedule]
        rates = floor + (config.lr - floor) * shape
    rising = config.start_lr + (config.lr - config.start_lr) * steps / max(
        warmup - 1 if config.warmup_to_peak else warmup, 1
    )
    return np.where(steps < warmup, rising, rates)


def build_optimizer(model: nn.Module, config: OptimConfig) -> torch.optim.Optimizer:
    """Groups the trainable parameters by `config.groups`; the longest matching module name wins."""
    named = list(model.named_parameters())
    for module in config.groups:
        if not any(is_inside(name, module) for name, _ in named):
            known = ", ".join(name for name, _ in model.named_children())
            raise UserError(f"optim.groups: the model has no module '{module}'; it has {known}")
    for name, layer in model.named_modules():
        if _group_of(name, config).lr == 0 and getattr(layer, "running_mean", None) is not None:
            layer.register_forward_pre_hook(_hold_statistics)
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in named:
        own = _group_of(name, config)
        scale = 1.0 if own.lr is None else own.lr / config.lr
        decay = config.weight_decay if own.weight_decay is None else own.weight_decay
        if parameter.requires_grad:
            decays = parameter.ndim > 1 or config.decay_all
            groups.setdefault((scale, decay if decays else 0.0), []).append(parameter)
    if not groups:
        raise UserError("these settings leave no parameter to train")
    listed: list[dict[str, Any]] = [
        {"params": parameters, "lr": config.lr * scale, "lr_scale": scale, "weight_decay": decay}
        for (scale, decay), parameters in groups.items()
    ]
    if config.name == "sgd":
        return torch.optim.SGD(listed, config.lr, momentum=config.momentum)
    kind = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "muon": Muon}[config.name]
    return kind(listed, config.lr, betas=config.betas, eps=config.eps, fused=True)


def _group_of(name: str, config: OptimConfig) -> GroupConfig:
    owner = max((module for module in config.groups if is_inside(name, module)), key=len, default="")
    return config.groups.get(owner, GroupConfig())


def _hold_statistics(norm: nn.Module, _: Any) -> None:
    norm.eval()


def choose_precision(config: TrainConfig, device: torch.device) -> torch.dtype:
    """The type for `torch.autocast`; float32 stands for none."""
    name = config.precision if config.precision != "auto" else "bf16" if has_fast_bf16(device) else "fp32"
    if device.type == "cuda":
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = config.tf32
        if name == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
            raise UserError("train.precision is bf16, which this GPU lacks; use fp16 or fp32")
    if config.precision == "auto":
        log.info(f"train.precision=auto takes {name}")
    return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[name]


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def is_inside(name: str, module: str) -> bool:
    """Whether the parameter `name` belongs to `module`, or is it."""
    return f"{name}.".startswith(module.rstrip(".") + ".")


def describe_parameters(model: nn.Module) -> str:
    trainable = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    return f"{trainable:,} trainable of {sum(parameter.numel() for parameter in model.parameters()):,} parameters"
