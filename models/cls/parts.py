"""Naming every point's part: a small head carries the frozen features back to the points, and prompts name them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tercet.common.errors import UserError
from tercet.models.geometry.sampling import interpolate, nearest_neighbours, neighbour_max

from .backbone import Backbone
from .classifier import Classifier
from .config import PromptConfig
from .encoders.base import BatchNorm, Level, mlp
from .propagation import PropagationHead

OCTAVES = 3
EDGE_NEIGHBOURS = 12
EDGE_SCALE = 10  # brings the distances between neighbours to about the features' size


class PartHead(nn.Module):
    """Unlike PPT's, it is not told the object's category, so it also serves objects of unknown category."""

    def __init__(self, channels: int, level_widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.whole = mlp(level_widths[-1], 2 * width)
        self.lift = nn.ModuleList(mlp(2 * width + level_width, 2 * width) for level_width in level_widths)
        self.narrow = nn.Linear(2 * width, width, bias=False)
        self.point = nn.Linear(channels + 3 * (1 + 2 * OCTAVES), width, bias=False)
        self.fuse = nn.Sequential(BatchNorm(width), nn.ReLU(), mlp(width, width))
        self.edge = nn.Linear(width + 3, width, bias=False)
        self.out = mlp(2 * width, width)

    def forward(self, point_features: Tensor, levels: list[Level]) -> Tensor:
        positions = point_features[..., :3]
        source, top = levels[-1]
        x = self.whole(top).amax(1, keepdim=True).expand(-1, top.shape[1], -1)
        for lift, (centres, features) in zip(reversed(self.lift), reversed(levels), strict=True):  # coarse to fine
            x = x if centres is source else interpolate(x, source, centres)
            x = lift(torch.cat([x, features.to(x.dtype)], -1))
            source = centres
        own = self.point(torch.cat([point_features, _place_in_box(positions)], -1))
        x = self.fuse(own + interpolate(self.narrow(x), source, positions))

        # An edge convolution, to sharpen the borders.
        ends = self.edge(torch.cat([x, EDGE_SCALE * positions.to(x.dtype)], -1))
        edges = neighbour_max(ends, nearest_neighbours(positions, positions, EDGE_NEIGHBOURS)) - ends
        return self.out(torch.cat([x, edges], -1))


def _place_in_box(positions: Tensor) -> Tensor:
    """Coordinates within the bounding box, with their waves: parts often end at a set share of the height or length."""
    low = positions.amin(1, keepdim=True)
    high = positions.amax(1, keepdim=True)
    box = (2 * positions - low - high) / (high - low).clamp(min=1e-3)
    angles = torch.cat([box * torch.pi * 2**octave for octave in range(OCTAVES)], -1)
    return torch.cat([box, angles.sin(), angles.cos()], -1)


class PartSegmenter(Classifier):
    """`names` are the parts of all categories, and `part_categories` says which category each belongs to."""

    def __init__(
        self, backbone: Backbone, names: list[str], part_categories: list[int], mode: str, config: PromptConfig
    ) -> None:
        if mode not in ("prompt", "full") or config.adapter != "none" or config.part_width < 1:
            raise UserError("task=parts takes mode=prompt or mode=full, no prompt.adapter, and a prompt.part_width")
        if not backbone.encoder.level_widths:
            raise UserError(
                f"model.encoder.name={backbone.config.encoder.name} has no `levels`, which task=parts needs"
            )
        super().__init__(backbone, names, mode, replace(config, linear=0.0))
        encoder = backbone.encoder
        self.balance_parts = config.balance_parts
        self.head: PartHead | PropagationHead
        if config.part_head == "light":
            self.head = PartHead(encoder.channels, encoder.level_widths, config.part_width)
            self.projection = nn.Linear(config.part_width, backbone.width)
        else:  # PPT leaves its projection at random values
            self.head = PropagationHead(encoder.level_widths, max(part_categories) + 1, config.part_width)
            self.projection = nn.Linear(config.part_width, backbone.width, bias=False).requires_grad_(False)
            nn.init.normal_(self.projection.weight, std=backbone.width**-0.5)
        self.register_buffer("part_categories", torch.tensor(part_categories), persistent=False)
        backbone.projection.requires_grad_(False)

    def views_that_fit(self, objects: int, config: PromptConfig) -> int:
        return 0  # the head costs as much as the encoder, and needs fresh points

    def part_logits(
        self, clouds: Tensor, texts: Tensor, centres: Tensor | None = None, categories: Tensor | None = None
    ) -> Tensor:
        """[B, N, parts of all categories]. Only the propagation head looks at the objects' `categories` [B]."""
        encoder = self.backbone.encoder
        levels = encoder.levels(clouds, centres)
        if isinstance(self.head, PropagationHead):
            features = self.head(clouds[..., :3], levels, categories)
        else:
            features = self.head(encoder.point_features(clouds), levels)
        return self.backbone.logits(self.projection(features), texts)

    def within(self, logits: Tensor, categories: Tensor) -> Tensor:
        """Rule out the parts of other categories than each object's own, [B]."""
        return logits.masked_fill(self.get_buffer("part_categories") != categories[:, None, None], -torch.inf)

    def forward(self, batch: dict[str, Any], smoothing: float = 0.0) -> dict[str, Tensor]:
        self.get_buffer("class_embeddings").zero_()
        logits = self.part_logits(batch["cloud"], self.text_embeddings(), batch.get("centres"), batch["label"])
        parts = batch["parts"]  # [B, N], -1 where unknown
        losses = F.cross_entropy(
            logits.flatten(0, 1), parts.flatten(), ignore_index=-1, reduction="none", label_smoothing=smoothing
        )
        known = weights = (parts >= 0).float()
        if self.balance_parts:  # IoU counts a handle as much as a body
            slots = parts.clamp(min=0)
            sizes = torch.zeros_like(logits[:, 0]).scatter_add_(1, slots, known).gather(1, slots)
            weights = known * sizes.clamp(min=1).rsqrt()
        weights = F.normalize(weights, p=1, dim=1)
        accuracy = (logits.argmax(-1) == parts).sum() / known.sum().clamp(min=1)
        return {"loss": (losses.view_as(weights) * weights).sum(1).mean(), "accuracy": accuracy}
