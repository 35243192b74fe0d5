"""Running inside someone else's program, whose torch settings must neither change a result nor be changed."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch

P = ParamSpec("P")
T = TypeVar("T")


def isolated(function: Callable[P, T]) -> Callable[P, T]:
    """Call it with torch's defaults and a random state of its own, and with arrays in place of tensors."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> T:
        with ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(devices=[]))  # CUDA's is never drawn from: samplers own theirs
            stack.enter_context(torch.inference_mode(False))
            for device in ("cpu", "cuda"):
                if torch.is_autocast_enabled(device):
                    stack.enter_context(torch.autocast(device, enabled=False))
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
            if torch.get_default_dtype() != torch.float32:
                stack.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float32)
            return function(*map(_as_array, args), **{name: _as_array(value) for name, value in keywords.items()})

    return call


def _as_array(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        narrow = value.is_floating_point() and value.itemsize < 4  # numpy has no bfloat16
        return (value.float() if narrow else value).numpy(force=True)
    return (
        tuple(map(_as_array, value)) if type(value) in (tuple, list) and any(map(torch.is_tensor, value[:2])) else value
    )
