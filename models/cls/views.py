"""Seeing an object as an image-text tower does: a few rendered views, each embedded by frozen SigLIP."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tercet.models.geometry.splat import MOST_POINTS, splat_views

from .config import EncoderConfig, ModelConfig
from .encoders import Encoder
from .hub import ImageTower
from .prepare import Preparer, require_shape

ELEVATIONS = (20, 35, 55)  # degrees; the steepest shows things that lie flat


class Viewer:
    """From a y-up cloud to unit vectors [views, width]."""

    def __init__(self, tower: str, size: int, device: torch.device | str = "cpu") -> None:
        self.tower = tower
        self.size = size
        self.device = torch.device(device)

    @torch.no_grad()
    def __call__(
        self, points: np.ndarray, normals: np.ndarray | None, colors: np.ndarray | None, views: int, first: int = 0
    ) -> np.ndarray:
        numbers = first + np.arange(views)
        azimuths = 30 + 120 * numbers + 50 * (numbers // 3)  # three a round, and each round turned against the last
        angles = np.stack([azimuths, np.take(ELEVATIONS, numbers, mode="wrap")], 1)
        images = torch.from_numpy(splat_views(points, normals, colors, angles, self.size))
        return ImageTower(self.tower, quick=True)(images.to(self.device)).cpu().numpy()


class ViewPreparer:
    """In place of `Preparer`, for the encoder `views`: an object's rows are its views' embeddings."""

    up = "y"
    pool = MOST_POINTS
    sees_views = True

    def __init__(self, config: ModelConfig, device: torch.device | str) -> None:
        self.points = config.encoder.views
        self.viewer = Viewer(config.text.name, config.encoder.view_size, device)
        self.settings = {"tower": config.text.name, "views": self.points, "size": config.encoder.view_size}

    def __call__(self, points: np.ndarray, normals: np.ndarray | None, colors: np.ndarray | None) -> np.ndarray:
        require_shape(points)
        return self.viewer(points, normals, colors, self.points)


def build_preparer(config: ModelConfig, device: torch.device | str = "cpu") -> Preparer | ViewPreparer:
    return ViewPreparer(config, device) if config.encoder.name == "views" else Preparer(config)


class ViewEncoder(Encoder):
    """Embeddings [B, views, width] to their mean. Its only weights are an adapter, which starts as no change."""

    def __init__(self, config: EncoderConfig, width: int) -> None:
        super().__init__(config)
        self.width = width
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, width // 4), nn.GELU(), nn.Linear(width // 4, width))
        for parameter in self.mlp[2].parameters():
            nn.init.zeros_(parameter)

    def trunk(self, clouds: Tensor, centres: Tensor | None = None) -> Tensor:
        return F.normalize(clouds.mean(1), dim=-1) * self.width**0.5  # numbers of about 1, as a probe likes them

    def tail(self, tokens: Tensor) -> Tensor:
        return tokens + self.mlp(self.norm(tokens))

    def adapter(self, kind: str) -> list[nn.Module]:
        return [self.norm, self.mlp] if kind == "block" else [self.mlp]
