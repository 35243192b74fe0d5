"""Splitting a large scene into overlapping tiles, and joining the objects found in them."""

from collections.abc import Iterator

import numpy as np

from tercet.models.geometry.components import components
from tercet.models.geometry.voxels import bounds

JOIN_IOU = 0.4


def split_into_tiles(points: np.ndarray, limit: int, margin: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields (core, rim) rows. The cores part the scene evenly; a rim holds the points within `margin` of its core."""
    pending = [(np.arange(len(points)), np.empty(0, np.int64), -(-len(points) // limit))]
    while pending:
        core, rim, tiles = pending.pop()
        if tiles == 1:
            yield core, rim
            continue
        low, high = bounds(points[core[:: len(core) // 10_000 + 1]])
        axis = np.argmax((high - low) * (1, 1, 0.25))  # cut across only what is much taller than wide
        along, share = points[core, axis], len(core) * (tiles // 2) // tiles
        order = np.argpartition(along, share)
        cut, below = along[order[share]], np.zeros(len(core), bool)
        below[order[:share]] = True
        for side, sign, count in ((below, 1, tiles // 2), (~below, -1, tiles - tiles // 2)):
            outside = np.concatenate([core[~side], rim])
            pending.append((core[side], outside[sign * (points[outside, axis] - cut) <= margin], count))


def join_objects(
    instances: np.ndarray, tile_of: np.ndarray, rims: list[tuple[np.ndarray, np.ndarray]], objects: int
) -> np.ndarray:
    """A group for each object. Two objects join if they agree on the points that both of their tiles have seen.

    `instances` [N] is what each point's own tile `tile_of` [N] found; `rims` has each tile's (rows, instances).
    """
    rows, guest = (np.concatenate(arrays) for arrays in zip(*rims, strict=True))
    guest_tile = np.repeat(np.arange(len(rims)), [len(rim) for rim, _ in rims])
    host, host_tile = instances[rows], tile_of[rows]
    # How many points of an object another tile has seen, whatever it made of them.
    views = np.concatenate([guest * len(rims) + host_tile, host * len(rims) + guest_tile])
    view_keys, seen = np.unique(views, return_counts=True)
    both = (guest >= 0) & (host >= 0)
    pairs = np.minimum(guest, host)[both] * objects + np.maximum(guest, host)[both]
    _, example, shared = np.unique(pairs, return_index=True, return_counts=True)
    example = np.flatnonzero(both)[example]
    union = sum(seen[np.searchsorted(view_keys, views[example + half])] for half in (0, len(rows))) - shared
    joined = example[shared > JOIN_IOU * union]
    return components(objects, guest[joined], host[joined])
