"""From the points of one object to the network's guess at its solid."""

import numpy as np
import torch
from scipy import ndimage

from tercet.models.geometry.closing.guess import Guess

from .grid import Box, Surroundings, cell_centres, describe
from .network import SOFTNESS, CompletionNetwork

FINENESS = 1.5  # places asked about, along the side of a cell
# Both of these are for an object in a camera's frame or a scene, and were chosen on validation scans. In a bare cloud,
# which is mostly seen from all round, they would fill the air between legs and leaves.
BOLDNESS = 0.1  # cells by which the object is grown, as real ones come out too lean
# A thin wall whose place is unsure is likely nowhere, but it leaves a ridge in the depths. So these are raised by a
# share of what they stand above their surroundings.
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
    if len(around.cameras) or len(around.others):
        ridges = (depths - ndimage.gaussian_filter(depths, SURROUNDINGS * FINENESS)).clip(0)
        depths += SHARPENING * ridges + BOLDNESS
    return Guess(depths, box.centre, box.matrix, cells, around.support)
