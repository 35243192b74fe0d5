"""PointNeXt (arXiv 2206.04670).

Depth 0 is PointNeXt-S: two-layer set abstraction with a shortcut. Deeper ones have one-layer set abstraction and
inverted residual blocks; these normalise after the max, not before, which makes them several times cheaper.
"""

from torch import Tensor, nn

from tercet.models.cls.config import EncoderConfig
from tercet.models.geometry.sampling import gather

from .base import BallPool, Pyramid, dense_head, mlp


class InvertedResidual(nn.Module):
    def __init__(self, width: int, radius: float, neighbours: int) -> None:
        super().__init__()
        self.local = BallPool(width, [width], radius, neighbours)
        self.pointwise = mlp(width, 4 * width, width, last_relu=False)

    def forward(self, positions: Tensor, features: Tensor) -> Tensor:
        return (features + self.pointwise(self.local(positions, features, positions))).relu()


class Stage(nn.Module):
    def __init__(self, channels: int, radius: float, growth: float, config: EncoderConfig) -> None:
        super().__init__()
        width = 2 * channels
        self.down = BallPool(channels, [width] if config.depth else [channels, width], radius, config.neighbours)
        self.shortcut = None if config.depth else nn.Linear(channels, width)
        self.blocks = nn.ModuleList(
            InvertedResidual(width, radius * growth, config.neighbours) for _ in range(config.depth)
        )

    def forward(self, positions: Tensor, features: Tensor, index: Tensor) -> Tensor:
        centres = gather(positions, index)
        x = self.down(positions, features, centres)
        if self.shortcut is not None:
            x = (x + self.shortcut(gather(features, index))).relu()
        for block in self.blocks:
            x = block(centres, x)
        return x


class PointNeXt(Pyramid):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        growth = 1 + config.stride / 4  # the paper's radii grow 1.5 times at stride 2, and 2 times at stride 4
        stages = range(config.stages)
        self.stem = mlp(self.channels, config.width) if config.depth else nn.Linear(self.channels, config.width)
        self.stages = nn.ModuleList(Stage(config.width << i, config.radius * growth**i, growth, config) for i in stages)
        self.centres = [max(config.groups // config.stride**i, 2) for i in stages]
        self.level_widths = [config.width << i + 1 for i in stages]
        self.width = top = self.level_widths[-1]
        self.pool = mlp(3 + top, top, top)
        self.head = dense_head(top, top, dropout=config.dropout)
