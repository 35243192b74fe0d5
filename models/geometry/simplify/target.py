"""What a mesh is fitted to, and how much a miss counts."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tercet.models.geometry.bvh import Tree, build_tree
from tercet.models.geometry.triangles import Mesh
from tercet.models.jit import kernel


class Target(NamedTuple):
    """The mesh should pass through every point, and should stay on the surface."""

    points: np.ndarray  # [N, 3], neighbours close together
    sides: np.ndarray  # [N, 3] outward normals; zero where unknown
    areas: np.ndarray  # [N] how much surface each point speaks for
    guessed: np.ndarray  # [N] points that only close an unseen part
    ranks: np.ndarray  # [N] a random order, of which any start is a fair sample
    surface: Tree
    noise: float  # standard deviation of the points about the truth
    slack: float  # how far `surface` may itself be from the truth
    pinhole: float  # a tunnel of less girth is taken for a flaw of the first surface

    def thinned(self, count: int) -> "Target":
        if count >= len(self.points):
            return self
        kept = self.ranks < count
        areas = self.areas[kept] * (self.areas.sum() / self.areas[kept].sum())
        return Target(self.points[kept], self.sides[kept], areas, self.guessed[kept], self.ranks[kept], *self[5:])


def make_target(
    points: np.ndarray,
    sides: np.ndarray,
    areas: np.ndarray,
    guessed: np.ndarray,
    surface: Mesh,
    noise: float = 0.0,
    slack: float = 0.0,
    pinhole: float = 0.0,
) -> Target:
    """`points` come in an order of which any start is a fair sample."""
    order = cKDTree(points, balanced_tree=False).indices
    return Target(
        points[order], sides[order], areas[order], guessed[order], order, build_tree(surface), noise, slack, pinhole
    )


class Loss(NamedTuple):
    """Squared within `soft`, then linear as the chamfer distance is, and steep far beyond `scale`."""

    soft: float
    scale: float
    tail: float


@kernel
def loss_of(loss: Loss, squared: float) -> float:
    return (loss.soft**2 + squared) ** 0.5 + loss.tail * squared**1.5 / (3 * loss.scale**2)


@kernel
def weight_of(loss: Loss, squared: float) -> float:
    """The loss's slope over the distance: the weight of a squared miss in reweighted least squares."""
    return (loss.soft**2 + squared) ** -0.5 + loss.tail * min(squared**0.5, 50 * loss.scale) / loss.scale**2
