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
    noise: float = 0.0  # standard deviation of the points about the truth
    slack: float = 0.0  # how far `surface` may itself be from the truth
    pinhole: float = 0.0  # a tunnel of less girth is taken for a flaw of the first surface
    weights: np.ndarray | None = None  # [N] how much a miss costs: more on a small part, less on a guess

    def thinned(self, count: int) -> "Target":
        if count >= len(self.points):
            return self
        kept = self.ranks < count
        return self._replace(
            points=self.points[kept],
            sides=self.sides[kept],
            areas=self.areas[kept] * (self.areas.sum() / self.areas[kept].sum()),
            guessed=self.guessed[kept],
            ranks=self.ranks[kept],
            weights=None if self.weights is None else self.weights[kept],
        )

    def weighted(self, weights: np.ndarray) -> "Target":
        return self._replace(weights=None if (weights == 1).all() else weights)

    def face_weights(self, mesh: Mesh) -> np.ndarray | None:
        """[F]: the weight of the point that is nearest to each face's middle."""
        if self.weights is None:
            return None
        return self.weights[cKDTree(self.points, balanced_tree=False).query(mesh.vertices[mesh.faces].mean(1))[1]]


def make_target(points: np.ndarray, sides: np.ndarray, areas: np.ndarray, guessed: np.ndarray, surface: Mesh) -> Target:
    """`points` come in an order of which any start is a fair sample."""
    order = cKDTree(points, balanced_tree=False).indices
    return Target(points[order], sides[order], areas[order], guessed[order], order, build_tree(surface))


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
