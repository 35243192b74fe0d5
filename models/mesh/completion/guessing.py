"""From the points of one object to the network's guess at its solid."""

import numpy as np
import torch
from scipy import ndimage

from tercet.models.geometry.closing.guess import Guess

from .grid import Box, Surroundings, cell_centres, describe
from .network import SOFTNESS, CompletionNetwork

FINENESS = 1.5  # places asked about, along the side of a cell
# Cells by which an object of a camera's frame or a scene is grown, as real ones come out too lean. In a bare cloud,
# which is mostly seen from all round, that would fill the air between legs and leaves. Chosen on validation scans.
BOLDNESS = 0.1
# A thin wall whose place is unsure is likely nowhere, but it leaves a ridge in the depths. So these are raised by a
# share of what they stand above their surroundings. Likewise chosen on validation scans.
SHARPENING = 0.3
SURROUNDINGS = 2.0  # cells


@torch.inference_mode()
def guess_solid(network: CompletionNetwork, points: np.ndarray, around: Surroundings) -> Guess:
    """y is up."""
    cells = network.config.cells
    device = network.positions.device
    box = Box.around(points, around.support)
    grid, facts = (torch.from_numpy(array).to(device)[None] for array in describe(points, around, box, cells))
    side = int(FINENESS * cells)
    places = torch.from_numpy(cell_centres(side).astype(np.float32)).to(device)[None]
    logits = network.logits(network.encode(grid, facts), places)
    depths = SOFTNESS * logits.view(side, side, side).cpu().numpy()
    depths += SHARPENING * (depths - ndimage.gaussian_filter(depths, SURROUNDINGS * FINENESS)).clip(0)
    if len(around.cameras) or len(around.others):
        depths += BOLDNESS
    return Guess(depths, box.centre, box.matrix, cells, around.support)
