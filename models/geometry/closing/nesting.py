"""Which closed pieces of a mesh are solids, and which the cavities of others."""

from typing import NamedTuple

import numpy as np

from tercet.models.geometry.bvh import build_tree, winding_numbers
from tercet.models.geometry.edges import signed_volume
from tercet.models.geometry.triangles import Mesh, spread_points

PROBES = 64
MOSTLY = 0.5  # of a piece's surface must lie in another, which leaves room for the side that it stands on


class Shell(NamedTuple):
    solid: Mesh  # sound
    inward: bool  # as its maker wound it


def nesting_levels(shells: list[Shell]) -> np.ndarray:
    """0 for a solid, 1 for a cavity in one, 2 for a part in that, and so on.

    An inward piece that lies in no solid has only been turned inside out, and is a solid too.
    """
    levels = np.zeros(len(shells), np.int64)
    if all(shell.inward == shells[0].inward for shell in shells):
        return levels
    volumes = [signed_volume(shell.solid) for shell in shells]
    trees = [build_tree(shell.solid) for shell in shells]
    order = np.argsort(volumes)[::-1]
    for rank, own in enumerate(order):
        points = spread_points(shells[own].solid, PROBES)[0]
        for other in order[:rank][::-1]:  # the smallest that holds it
            low, high = np.split(trees[other].boxes[0], 2)
            if ((points >= low) & (points <= high)).all(1).mean() < MOSTLY:
                continue
            if (winding_numbers(trees[other], points) > 0).mean() >= MOSTLY:
                levels[own] = levels[other] + (shells[own].inward != shells[other].inward)
                break
    return levels
