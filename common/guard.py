"""Keeping non-finite numbers out of the weights, and count of the samples that cannot be read."""

import torch
from torch import nn

from .distributed import World
from .errors import RunError, SaveFirst, UserError
from .loader import Step
from .logs import log
from .state import TrainState


class Diverged(RunError, SaveFirst):
    pass


class TooManyUnreadable(UserError, SaveFirst):
    pass


class NonFiniteGuard:
    """Has all ranks agree on whether a step is sound, and undoes what an unsound one left behind."""

    def __init__(self, model: nn.Module, state: TrainState, world: World) -> None:
        self.state = state
        self.world = world
        # BatchNorm's statistics change in the forward pass, before anything is known to be wrong.
        norms = [module for module in model.modules() if getattr(module, "running_mean", None) is not None]
        self.buffers = [buffer for module in norms for buffer in module.buffers(recurse=False)]
        self.good_buffers = [buffer.clone() for buffer in self.buffers]

    def finite_on_all_ranks(self, norm: torch.Tensor, losses: list[torch.Tensor]) -> bool:
        """`losses` has one for each pass of the step. This is the step's one wait for a GPU."""
        if self.buffers:  # a huge input can overflow a variance and still give a finite loss
            norm = norm + torch.cat([buffer.flatten() for buffer in self.buffers if buffer.is_floating_point()]).sum()
        *self.finite_passes, finite_norm = torch.stack([*losses, norm]).isfinite().tolist()
        self.bad_losses, bad_norms = self.world.sum([self.finite_passes.count(False), not finite_norm])
        if self.bad_losses or bad_norms:
            _copy(self.good_buffers, self.buffers)
            return False
        _copy(self.buffers, self.good_buffers)
        self.state.bad_steps = 0
        return True

    def skip(self, step: Step, scaler: torch.amp.GradScaler) -> None:
        """In place of the scaler's step and update: lower the loss scale, and name the samples to blame."""
        scale = scaler.get_scale()
        scaler.update(scale / 2)
        if scale > 1 and not self.bad_losses:
            return  # fp16 has merely overflowed
        suspects = step.parts
        if self.bad_losses:
            suspects = [part for part, finite in zip(step.parts, self.finite_passes, strict=True) if not finite]
        names = self.world.concatenate([name for part in suspects for name in part.names])
        log.warning(f"step {self.state.step + 1} skipped: non-finite loss or gradient in {', '.join(names)}")
        self.state.bad_steps += 1
        if self.state.bad_steps >= self.state.config.max_bad_steps:
            raise Diverged(
                f"{self.state.bad_steps} non-finite steps in a row; the last good weights are kept in the run's "
                "folder. Check the samples named above, lower optim.lr, or use train.precision=fp32"
            )


def _copy(sources: list[torch.Tensor], targets: list[torch.Tensor]) -> None:
    if sources:
        torch._foreach_copy_(targets, sources)


def name_unused_parameters(model: nn.Module) -> None:
    """Warn of those without a gradient, once each."""
    named = model.__dict__.setdefault("_named_unused", set())
    unused = {name for name, value in model.named_parameters() if value.requires_grad and value.grad is None}
    if new := sorted(unused - named):
        log.warning(f"parameters without a gradient: {', '.join(new)}")
    named |= unused


def count_unreadable(step: Step, state: TrainState, world: World) -> None:
    """Name each unreadable sample once, and stop if there are too many. All ranks call this together."""
    if not world.sum([len(step.unreadable)])[0]:
        return
    for name, cause in sorted(world.concatenate(list(step.unreadable.items()))):
        if name not in state.unreadable:
            state.unreadable.append(name)
            log.warning(f"skipping unreadable sample {name} ({len(state.unreadable)} so far): {cause}")
    check_unreadable(len(state.unreadable), state.epoch_size, state.config.max_unreadable)


def check_unreadable(count: int, total: int, allowed_share: float) -> None:
    if count > allowed_share * total:
        raise TooManyUnreadable(
            f"{count} of {total} samples cannot be read, more than train.max_unreadable={allowed_share} allows; "
            "raise that share to go on, or mend the files named above and start a new --out (--weights builds on this)"
        )
