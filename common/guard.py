"""The optimiser step, guarded so that a non-finite number never reaches the weights."""

import math

import torch
from torch import nn

from .distributed import World
from .loader import Part
from .logs import log
from .parallel import whole


class GuardedStep:
    """Collects a step's backward passes, then applies them on every rank or on none."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        scaler: torch.amp.GradScaler,
        world: World,
        clip: float,
        debug: bool = False,
    ) -> None:
        self.optimizer, self.scaler, self.world, self.clip, self.debug = optimizer, scaler, world, clip, debug
        self.parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}
        # BatchNorm's statistics change in the forward pass, before anything is known to be wrong.
        norms = [module for module in model.modules() if getattr(module, "running_mean", None) is not None]
        self.buffers = [buffer for module in norms for buffer in module.buffers(recurse=False)]
        self.good_buffers = [buffer.clone() for buffer in self.buffers]
        self.passes: list[tuple[torch.Tensor, list[str]]] = []
        self.reported: set[str] = set()
        self.norm = 0.0
        self.culprits: list[str] | None = None  # the samples of a step that was skipped for their sake

    def backward(self, loss: torch.Tensor, part: Part) -> None:
        loss = loss * part.weight
        self.passes.append((loss.detach(), part.names))
        self.scaler.scale(loss).backward()

    def apply(self) -> bool:
        """Clip and step. False if the step was skipped."""
        if self.debug:
            self._name_unused()
        self.scaler.unscale_(self.optimizer)
        trained = [value for value in self.parameters.values() if value.grad is not None]
        norm = torch.nn.utils.get_total_norm([value.grad for value in trained], foreach=True)  # type: ignore[misc]
        losses = [loss.float().reshape(()) for loss, _ in self.passes]
        self.norm, *values = torch.stack([whole(norm).to(self.world.device), *losses]).tolist()  # the step's one sync
        bad_passes = [names for value, (_, names) in zip(values, self.passes, strict=True) if not math.isfinite(value)]
        bad_losses, bad_norms = self.world.sum([len(bad_passes), not math.isfinite(self.norm)])
        good = not (bad_losses or bad_norms)
        self.culprits = None
        if good:
            if 0 < self.clip < self.norm:
                torch._foreach_mul_([value.grad for value in trained], self.clip / self.norm)  # type: ignore[misc]
            self.scaler.step(self.optimizer)
        elif bad_losses or self.scaler.get_scale() <= 1:  # else fp16 overflowed, and the scaler will back off
            suspects = bad_passes if bad_losses else [names for _, names in self.passes]
            self.culprits = [name for passes in self.world.gather(suspects) for names in passes for name in names]
        self.scaler.update(None if good or not self.scaler.is_enabled() else self.scaler.get_scale() / 2)
        if self.buffers:
            source, target = (self.buffers, self.good_buffers) if good else (self.good_buffers, self.buffers)
            torch._foreach_copy_(target, source)
        self.optimizer.zero_grad(set_to_none=True)
        self.passes.clear()
        return good

    def _name_unused(self) -> None:
        unused = {name for name, value in self.parameters.items() if value.grad is None}
        if unused - self.reported:
            log.warning(f"parameters without a gradient: {', '.join(sorted(unused - self.reported))}")
        self.reported |= unused
