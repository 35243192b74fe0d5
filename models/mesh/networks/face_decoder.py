"""One pass of the transformer for each face. Small heads choose a listed vertex, or spell out a new one."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tercet.models.mesh.config import ModelConfig
from tercet.models.mesh.proposals.columns import STEP_FEATURES, VERTEX_FEATURES
from tercet.models.mesh.proposals.shortlists import FREE, SHORTLIST

from .encoders import mlp, waves
from .transformer import Transformer

OCTAVES = 7
WAVES = 2 * OCTAVES
REACH = 24  # offsets from the anchor that have a logit of their own
ECHOES = 7  # coordinates that a new vertex is likely to repeat

Steps = dict[str, Tensor]  # the arrays of `Shortlists`; in training also choices, targets and spelled


class CoordinateHead(nn.Module):
    """x, then y, then z of a vertex that is not on the list, near an anchor: a proposal, or the gate."""

    def __init__(self, width: int, listed_width: int, bins: int) -> None:
        super().__init__()
        self.bins = bins
        self.from_step = nn.Linear(width, 3 * width)
        self.from_choice = nn.Linear(listed_width + 1, width)
        self.from_earlier = nn.Linear(2 * (WAVES + ECHOES + 1), width)
        self.sizes = [bins, WAVES, 2 * REACH + 1, ECHOES, listed_width]
        self.out = nn.Sequential(nn.ReLU(), mlp(width, width, sum(self.sizes)))

    def forward(
        self, hidden: Tensor, listed: Tensor, steps: Steps, choices: Tensor, cells: Tensor, table: Tensor
    ) -> Tensor:
        """Logits [S, 3, bins]. Those of an axis depend on `cells` [S, 3] of the earlier axes only."""
        rows = torch.arange(len(hidden), device=hidden.device)
        rank = choices % SHORTLIST
        free = choices[:, None] == FREE
        a, b, behind = steps["gate"].unbind(1)
        anchor = torch.where(free, a, steps["cells"][rows, rank])
        echoes = torch.stack([anchor, a, b, behind, a + b - behind, self.bins - a, self.bins - b], -1)  # [S, 3, ECHOES]

        offset = ((cells - anchor) / REACH).tanh()[..., None]
        known = torch.cat([table[cells], echoes == cells[..., None], offset], -1)[:, :2]  # [S, 2, ...]
        earlier = torch.ones(3, 2, device=hidden.device).tril(-1)[..., None] * known[:, None]
        state = self.from_step(hidden).view(len(hidden), 3, -1) + self.from_earlier(earlier.flatten(2))
        state = state + self.from_choice(torch.cat([listed[rows, rank] * ~free, free], -1))[:, None]
        absolute, smooth, relative, repeat, query = self.out(state).float().split(self.sizes, -1)

        offsets = torch.arange(self.bins, device=hidden.device) - anchor[..., None]
        logits = absolute + smooth @ table.T + relative.gather(2, offsets.clamp(-REACH, REACH) + REACH)
        logits = logits.scatter_add(2, echoes.clamp(0, self.bins - 1), 3 * repeat)
        borrowed = (query @ listed.transpose(1, 2)).float() * steps["allowed"][:, None, :SHORTLIST] / 4
        return logits.scatter_add(2, steps["cells"].transpose(1, 2), borrowed)  # neighbours often share a coordinate


class FaceDecoder(nn.Module):
    table: Tensor

    def __init__(self, config: ModelConfig, bins: int, prefix: int) -> None:
        super().__init__()
        small = config.head_width
        self.describe = mlp(VERTEX_FEATURES, small, small)
        self.embed = nn.Linear(STEP_FEATURES + 9 * WAVES + small, config.width)
        self.transformer = Transformer(config, prefix)
        self.sizes = [small, 3 * WAVES, 4]
        self.query = nn.Linear(config.width, sum(self.sizes))
        self.score = nn.Linear(small, 2)
        self.coordinates = CoordinateHead(config.width, small, bins)
        self.register_buffer("table", waves(torch.arange(bins)[:, None] * (2 / bins) - 1, OCTAVES), persistent=False)

    def read(self, steps: Steps) -> tuple[Tensor, Tensor]:
        """The transformer's input [S, width], and each listed vertex as a vector [S, SHORTLIST, head_width]."""
        listed = self.describe(steps["features"])
        summary = listed.max(1).values
        gate = F.embedding(steps["gate"], self.table).flatten(1)
        return self.embed(torch.cat([steps["step"], gate / 2, summary], 1)), listed

    def choice_logits(self, hidden: Tensor, listed: Tensor, steps: Steps) -> Tensor:
        """[S, CHOICES], -inf where a choice is not allowed."""
        context, wanted, others = self.query(hidden).split(self.sizes, -1)
        scores = self.score((listed + context[:, None]).relu_()).float()  # [S, SHORTLIST, 2]: taken, and nudged
        place = (F.embedding(steps["cells"], self.table).flatten(2) * wanted[:, None]).sum(-1)
        taken = 3 * scores[..., 0] + place / 4
        logits = torch.cat([taken, taken + scores[..., 1], others.float()], 1)
        return logits.masked_fill(~steps["allowed"], -torch.inf)

    def forward(self, condition: Tensor, steps: Steps, lengths: list[int]) -> Tensor:
        """The negative log-likelihood of each step [S]: of its choice, and of the coordinates if it spells any."""
        x, listed = self.read(steps)
        hidden = self.transformer(condition, x, lengths)
        losses = F.cross_entropy(self.choice_logits(hidden, listed, steps), steps["choices"], reduction="none")
        rows = steps["spelled"]
        if len(rows) == 0:  # every rank must reach every parameter
            return losses + sum(0 * parameter.sum() for parameter in self.coordinates.parameters())
        some = {name: steps[name][rows] for name in ("gate", "cells", "allowed", "choices", "targets")}
        chosen = hidden.index_select(0, rows), listed.index_select(0, rows)
        logits = self.coordinates(*chosen, some, some["choices"], some["targets"], self.table)
        spelling = F.cross_entropy(logits.flatten(0, 1), some["targets"].flatten(), reduction="none")
        return losses.index_add(0, rows, spelling.view(-1, 3).sum(1))
