"""One model over many ranks: replicated with DDP, or sharded with FSDP2."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .config.schedules import Clock, restore_clock
from .config.settings import TrainConfig
from .distributed import World
from .logs import log

M = TypeVar("M", bound=nn.Module)


def shard_and_compile(model: nn.Module, blocks: tuple[type, ...], config: TrainConfig, world: World) -> None:
    """Apply `train.shard` and `train.compile`. Build the optimiser afterwards: sharding replaces the parameters.

    `blocks` are the classes that are sharded and compiled one by one. They must run equally often on every rank.
    """
    units = [module for module in model.modules() if isinstance(module, blocks)]
    if config.shard and world.size == 1:
        log.info("train.shard: a single process has nobody to share with, so it holds the whole model")
    if config.shard and world.size > 1:
        _shard(model, units, world)
    if config.compile:
        for unit in units or [model]:
            unit.compile(dynamic=True)


def _shard(model: nn.Module, units: list[nn.Module], world: World) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    for tensor in model.state_dict().values():
        dist.broadcast(tensor, src=0)
    hollow = {id(p): nn.Parameter(p.detach().to("meta"), p.requires_grad) for p in model.parameters()}
    skeleton = copy.deepcopy(model, hollow)
    mesh = init_device_mesh(world.device.type, (world.size,))
    for module in (*reversed(units), model):  # inner ones first
        fully_shard(module, mesh=mesh)
    model.__dict__["_skeleton"] = skeleton  # not through setattr, which would make it a sub-module


def unwrap(parallel: nn.Module) -> Any:
    return parallel.module if isinstance(parallel, DistributedDataParallel) else parallel


def is_sharded(model: nn.Module) -> bool:
    return "_skeleton" in model.__dict__


def whole(tensor: Any) -> torch.Tensor:
    """A tensor, put together if it is sharded. All ranks must call this together."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def whole_model(model: M, clock: Clock | None = None) -> M:
    """The model itself, or an unsharded copy, which a rank can run at its own pace. All ranks call this together."""
    if not is_sharded(model):
        return model
    reshard(model)
    skeleton = model.__dict__["_skeleton"]
    parameters = dict(model.named_parameters())
    buffers = dict(model.named_buffers())
    filled: dict[int, Any] = {id(buffer): buffers[name] for name, buffer in skeleton.named_buffers()}
    for name, hollow in skeleton.named_parameters():
        filled[id(hollow)] = nn.Parameter(whole(parameters[name].detach()), hollow.requires_grad)
    unsharded = copy.deepcopy(skeleton, filled)
    if clock is not None:
        restore_clock(clock, unsharded)
    return unsharded


def reshard(model: nn.Module) -> None:
    for module in model.modules():
        if hasattr(type(module), "reshard"):
            module.reshard()  # type: ignore[operator]


@contextmanager
def gradient_sync(parallel: nn.Module, enabled: bool) -> Iterator[None]:
    """Under DDP, exchange gradients only in a step's last pass.

    A sharded model exchanges them in every pass: holding them whole would cost the memory it is meant to save.
    """
    with parallel.no_sync() if isinstance(parallel, DistributedDataParallel) and not enabled else nullcontext():
        yield
