"""Naming every point's part: a small head carries the frozen features back to the points, and prompts name them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import ModelError
from ..sampling import interpolate, nearest_neighbours, neighbour_max
from .backbone import Backbone
from .classifier import Classifier
from .config import PromptConfig
from .encoders.base import Level, mlp


class PartHead(nn.Module):
    """Unlike PPT's, it is not told the object's category, so it also serves objects of unknown category."""

    def __init__(self, channels: int, level_widths: list[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(mlp(level_width, width) for level_width in level_widths)
        self.whole = nn.Linear(level_widths[-1], width)
        self.point = mlp(channels, width)
        self.fuse = mlp(width * (len(level_widths) + 1), width)
        self.edge = nn.Linear(width + 3, width, bias=False)
        self.out = mlp(2 * width, width)

    def forward(self, point_features: Tensor, levels: list[Level]) -> Tensor:
        positions = point_features[..., :3]
        lifted = [interpolate(layer(x), at, positions) for layer, (at, x) in zip(self.lateral, levels, strict=True)]
        own = self.point(point_features) + self.whole(levels[-1][1].amax(1, keepdim=True))
        x = self.fuse(torch.cat([own, *lifted], -1))
        u = self.edge(torch.cat([x, 10 * positions.to(x.dtype)], -1))  # an edge convolution, to sharpen the borders
        edges = neighbour_max(u, nearest_neighbours(positions, positions, 12)) - u
        return self.out(torch.cat([x, edges], -1))


class PartSegmenter(Classifier):
    """`names` are the parts of all categories, and `part_categories` says which category each belongs to."""

    def __init__(
        self, backbone: Backbone, names: list[str], part_categories: list[int], mode: str, config: PromptConfig
    ) -> None:
        if mode not in ("prompt", "full") or config.adapter != "none" or config.part_width < 1:
            raise ModelError("task=parts takes mode=prompt or mode=full, no prompt.adapter, and a prompt.part_width")
        super().__init__(backbone, names, mode, config)
        self.head = PartHead(backbone.encoder.channels, backbone.encoder.level_widths, config.part_width)
        self.projection = nn.Linear(config.part_width, backbone.width)
        self.register_buffer("part_categories", torch.tensor(part_categories), persistent=False)
        backbone.projection.requires_grad_(False)

    def views_that_fit(self, objects: int, config: PromptConfig) -> int:
        return 0  # the head costs as much as the encoder, and needs fresh points

    def part_logits(self, clouds: Tensor, texts: Tensor) -> Tensor:
        """[B, N, parts of all categories]"""
        encoder = self.backbone.encoder
        features = self.head(encoder.point_features(clouds), encoder.levels(clouds))
        return self.backbone.logits(self.projection(features), texts)

    def within(self, logits: Tensor, categories: Tensor) -> Tensor:
        """Rule out the parts of other categories than each object's own, [B]."""
        return logits.masked_fill(self.get_buffer("part_categories") != categories[:, None, None], -torch.inf)

    def forward(self, batch: dict[str, Any], smoothing: float = 0.0) -> dict[str, Tensor]:
        self.get_buffer("class_embeddings").zero_()
        logits, parts = self.part_logits(batch["cloud"], self.text_embeddings()).flatten(0, 1), batch["parts"].flatten()
        total = F.cross_entropy(logits, parts, ignore_index=-1, reduction="sum", label_smoothing=smoothing)
        return {"loss": total / len(parts), "accuracy": (logits.argmax(-1) == parts).float().mean()}
