"""Superpoints: small patches that seldom cross an object's border, from a plain cloud, a mesh or given ids."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tercet.models.geometry.normals import normal_products, unit_normals
from tercet.models.geometry.triangles import Mesh, face_normals
from tercet.models.geometry.voxels import thin
from tercet.models.jit import jit

from .config import SuperpointConfig


class Thinned(NamedTuple):
    """The points that the network sees, with whatever their superpoints can be made from."""

    kept: np.ndarray  # [K] rows of the input
    inverse: np.ndarray  # [N] the kept point that stands for each input point
    faces: np.ndarray | None  # over the kept points
    ids: np.ndarray | None  # [K] the file's own superpoints


def rows_of(values: np.ndarray | None, rows: np.ndarray | slice) -> np.ndarray | None:
    return None if values is None else values[rows]


def thin_scene(
    points: np.ndarray, faces: np.ndarray | None, ids: np.ndarray | None, voxel_size: float, config: SuperpointConfig
) -> Thinned:
    if config.source == "cloud":
        faces = ids = None
    if ids is not None or not config.thin:
        return Thinned(np.arange(len(points)), np.arange(len(points)), faces, ids)
    kept, inverse = thin(points, config.thin * voxel_size)  # this also welds a mesh's repeated vertices
    return Thinned(kept, inverse, None if faces is None else inverse[faces], None)


def find_superpoints(
    points: np.ndarray,
    colors: np.ndarray | None,
    faces: np.ndarray | None,
    ids: np.ndarray | None,
    config: SuperpointConfig,
) -> np.ndarray:
    """An id from 0 for each point. Points whose given id is negative get computed ones."""
    if ids is not None:
        ids, missing = ids.copy(), ids < 0
        if missing.any():
            rest = find_superpoints(points[missing], rows_of(colors, missing), None, None, config)
            ids[missing] = -1 - rest
        return np.unique(ids, return_inverse=True)[1]
    points = np.ascontiguousarray(points - points[0], np.float64)
    first, second, weights = _cloud_edges(points, config) if faces is None else _mesh_edges(points, faces)
    if colors is not None and config.color_weight:
        difference = colors[first] - colors[second]
        weights += config.color_weight * np.sqrt(np.einsum("ij,ij->i", difference, difference))
    # 16-bit weights sort by radix, in linear time; the square root spends the bits on the small ones.
    order = np.argsort(np.sqrt(weights.clip(0, 4) * 2.0**30 * 0.999).astype(np.uint16), kind="stable")
    limits = config.threshold, config.min_points, config.max_points or len(points)
    return segment_graph(len(points), first[order], second[order], weights[order], *limits)


def prepare_scene(
    voxel_size: float,
    config: SuperpointConfig,
    points: np.ndarray,
    colors: np.ndarray | None,
    faces: np.ndarray | None,
    ids: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that thinning keeps, their superpoints, and the kept point that stands for each input point."""
    kept, inverse, faces, ids = thin_scene(points, faces, ids, voxel_size, config)
    return kept, find_superpoints(points[kept], rows_of(colors, kept), faces, ids, config), inverse


def _cloud_edges(points: np.ndarray, config: SuperpointConfig) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = min(config.neighbours + 1, len(points))
    neighbours = cKDTree(points, balanced_tree=False).query(points, count)[1].reshape(len(points), count)
    return _weigh_edges(points, unit_normals(normal_products(points, neighbours)), neighbours)


@jit
def _weigh_edges(points: np.ndarray, normals: np.ndarray, neighbours: np.ndarray) -> tuple[np.ndarray, ...]:
    """An edge is heavy if its ends' planes differ, or if it steps out of them. Edges across a gap are left out."""
    spacing = np.zeros(len(points))  # squared distance to a near neighbour
    for a in range(len(points)):
        for axis in range(3):
            spacing[a] += (points[a, axis] - points[neighbours[a, min(3, neighbours.shape[1] - 1)], axis]) ** 2
    first, second = np.empty(neighbours.size, np.int64), np.empty(neighbours.size, np.int64)
    weights, count = np.empty(neighbours.size, np.float32), 0
    for a in range(len(points)):
        for b in neighbours[a]:
            agreement = length = rise_a = rise_b = 0.0
            for axis in range(3):
                step = points[b, axis] - points[a, axis]
                agreement += normals[a, axis] * normals[b, axis]
                length, rise_a, rise_b = (
                    length + step**2,
                    rise_a + step * normals[a, axis],
                    rise_b + step * normals[b, axis],
                )
            if a != b and length <= 9 * min(spacing[a], spacing[b]):
                first[count], second[count] = a, b
                weights[count] = 1 - abs(agreement) + 0.5 * max(rise_a**2, rise_b**2) / max(length, 1e-300)
                count += 1
    return first[:count], second[:count], weights[:count]


def _mesh_edges(points: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A mesh has oriented normals, so a convex crease, which seldom parts two objects, can count for less."""
    by_axis = face_normals(Mesh(points, faces)).T
    normals = np.stack([np.bincount(faces.ravel(), axis.repeat(3), len(points)) for axis in by_axis], 1)
    normals = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    first, second = faces.ravel(), faces[:, [1, 2, 0]].ravel()
    weights = 1 - np.einsum("ij,ij->i", normals[first], normals[second])
    convex = np.einsum("ij,ij->i", normals[second] - normals[first], points[second] - points[first]) > 0
    return first, second, np.where(convex, weights**2, weights).astype(np.float32)


@jit
def segment_graph(
    count: int, first: np.ndarray, second: np.ndarray, weights: np.ndarray, threshold: float, least: int, most: int
) -> np.ndarray:
    """Felzenszwalb and Huttenlocher's segmentation over edges in ascending order, with limits on a segment's size."""
    parent, size, limit = np.arange(count), np.ones(count, np.int64), np.full(count, threshold)
    for tidying in (False, True):
        for edge in range(len(first)):
            a, b = _root(parent, first[edge]), _root(parent, second[edge])
            if a == b:
                continue
            alike = weights[edge] <= min(limit[a], limit[b]) and size[a] + size[b] <= most
            if min(size[a], size[b]) < least if tidying else alike:
                if size[a] < size[b]:
                    a, b = b, a
                parent[b] = a
                size[a] += size[b]
                limit[a] = weights[edge] + threshold / size[a]
    numbers = np.cumsum(parent == np.arange(count)) - 1
    return np.array([numbers[_root(parent, point)] for point in range(count)])


@jit
def _root(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node
