"""Keeping non-finite numbers out of the weights, and count of the samples that cannot be read."""

import math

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
        self.state, self.world = state, world
        # BatchNorm's statistics change in the forward pass, before anything is known to be wrong.
        norms = [module for module in model.modules() if getattr(module, "running_mean", None) is not None]
        self.buffers = [buffer for module in norms for buffer in module.buffers(recurse=False)]
        self.good_buffers = [buffer.clone() for buffer in self.buffers]

    def finite_on_all_ranks(self, norm: float, losses: list[torch.Tensor]) -> bool:
        """`losses` has one for each pass of the step."""
        self.bad_passes = [not math.isfinite(loss) for loss in torch.stack(losses).tolist()]
        self.bad_losses, bad_norms = self.world.sum([sum(self.bad_passes), not math.isfinite(norm)])
        good = not (self.bad_losses or bad_norms)
        if self.buffers:
            source, target = (self.buffers, self.good_buffers) if good else (self.good_buffers, self.buffers)
            torch._foreach_copy_(target, source)
        self.state.bad_steps *= not good
        return good

    def skip(self, step: Step, scaler: torch.amp.GradScaler) -> None:
        """In place of the scaler's step and update."""
        if (culprits := self.back_off([part.names for part in step.parts], scaler)) is not None:
            count_bad_step(culprits, self.state)

    def back_off(self, passes: list[list[str]], scaler: torch.amp.GradScaler) -> list[str] | None:
        """Lower the loss scale. Returns the samples to blame, or None if fp16 has merely overflowed."""
        scale = scaler.get_scale()
        scaler.update(scale / 2)
        if scale > 1 and not self.bad_losses:
            return None
        own = [names for names, bad in zip(passes, self.bad_passes, strict=True) if bad or not self.bad_losses]
        return [name for names in self.world.concatenate(own) for name in names]


def count_bad_step(culprits: list[str], state: TrainState) -> None:
    log.warning(f"step {state.step + 1} skipped: non-finite loss or gradient in {', '.join(culprits)}")
    state.bad_steps += 1
    if state.bad_steps >= state.config.max_bad_steps:
        raise Diverged(
            f"{state.bad_steps} non-finite steps in a row; the last good weights are kept in the run's folder. "
            "Check the samples named above, lower optim.lr, or use train.precision=fp32"
        )


def name_unused_parameters(model: nn.Module) -> None:
    """Warn of those without a gradient, once each."""
    named = model.__dict__.setdefault("_named_unused", set())
    unused = {name for name, value in model.named_parameters() if value.requires_grad and value.grad is None}
    if new := sorted(unused - named):
        log.warning(f"parameters without a gradient: {', '.join(new)}")
    named |= unused


def count_unreadable(step: Step, state: TrainState, world: World) -> None:
    """Name each unreadable sample once, and stop if there are too many. All ranks call this together."""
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
