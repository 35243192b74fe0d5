"""From the points of one object to the network's guess at its solid."""

import numpy as np
import torch
from scipy import ndimage

from tercet.models.geometry.closing.guess import Guess

from .grid import Box, Surroundings, cell_centres, describe
from .network import SOFTNESS, CompletionNetwork

FINENESS = 1.5  # places asked about, along the side of a cell
# A thin wall whose place is unsure is nowhere likelier than not, and would vanish. So where the depth has a ridge
# below WALL_DEPTH, it is raised by up to MOST_RAISE. Both are in cells, and were chosen on validation scans.
WALL_DEPTH = 0.2
MOST_RAISE = 0.3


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
    depths += (WALL_DEPTH - ndimage.maximum_filter(depths, 5)).clip(0, MOST_RAISE)
    return Guess(depths, box.centre, box.matrix, cells, around.support)
