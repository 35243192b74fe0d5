"""What turns the voxels' features into better ones. `model.backbone` names an entry of `BACKBONES`."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from tercet.common.errors import UserError

from .config import ModelConfig
from .sparse.grid import Grid
from .sparse.unet import UNet


class Backbone(Protocol):
    """An `nn.Module`."""

    def __call__(self, features: Tensor, grid: Grid, /) -> Tensor:
        """[V, widths[0]] -> [V, widths[0]], a row a voxel.

        `grid.coords` [V, 4] has each voxel's scene, x, y and z, and `grid.neighbours.table` [V, 27] its neighbours'
        rows, or -1. `grid.coarser` leads down through `len(widths)` levels.
        """


BACKBONES: dict[str, Callable[[ModelConfig], Backbone]] = {
    "unet": lambda config: UNet(config.widths, config.blocks),
}


def build_backbone(config: ModelConfig) -> Backbone:
    if config.backbone not in BACKBONES:
        raise UserError(f"model.backbone is {config.backbone!r}, but must be one of {', '.join(BACKBONES)}")
    return BACKBONES[config.backbone](config)
