"""Make a mesh sound while keeping its own faces: close each piece, and unite the pieces or hollow them out."""

from collections.abc import Iterator
from itertools import product

import manifold3d
import numpy as np

from tercet.models.geometry.bvh import build_tree, lifted, sees_out, sphere_directions, winding_numbers
from tercet.models.geometry.components import components
from tercet.models.geometry.crossings import crossing_faces
from tercet.models.geometry.edges import (
    CROWDED,
    OPEN,
    fans_of,
    keep_faces,
    piece_volumes,
    pieces_of,
    signed_volume,
    twin_edges,
)
from tercet.models.geometry.simplify.collapse import collapse_edges
from tercet.models.geometry.simplify.sizes import size_weights
from tercet.models.geometry.triangles import Mesh, face_normals, has_surface, inside_out, spread_points, weld

from .nesting import Shell, nesting_levels
from .soundness import is_closed, is_sound, without_buried_pieces

WALL = 6e-4  # the thickness that a sheet gets, in the unit cube
OVERLAP = 1e-4  # by which pieces that only touch are grown into each other
SCRAP = 0.002  # a piece with a smaller share of the area is dropped if it cannot be closed
CUT_AWAY = 0.05  # the share of a piece that may be replaced to untangle it
PROBES = 256  # points that stand for pieces, when it is asked where they lie
CRUMB = 1e-13  # a piece of less volume is the rounding of a union
FEW_FACES = 600  # a smaller mesh is better wrapped in one than piece by piece
MOST_PIECES = 400
MOST_MENDED, MOST_WRAPPED = 300_000, 2500  # faces; more take too long


def distinct_faces(mesh: Mesh) -> Mesh:
    """Welded, with one face for each set of three corners."""
    vertices, faces = weld(mesh)
    ids = np.sort(faces, 1)
    order = np.lexsort((ids[:, 2], ids[:, 0] * len(vertices) + ids[:, 1]))
    return keep_faces(Mesh(vertices, faces), np.sort(order[np.diff(ids[order], axis=0, prepend=-1).any(1)]))


def wind_alike(mesh: Mesh) -> tuple[Mesh, np.ndarray]:
    """Turn faces to agree with most of their piece. Also returns each face's piece."""
    faces = mesh.faces
    count = len(mesh.faces)
    starts = faces.ravel()
    ends = np.roll(faces, -1, 1).ravel()
    keys = np.minimum(starts, ends) * len(mesh.vertices) + np.maximum(starts, ends)
    order = np.argsort(keys)
    same = np.concatenate([[False], np.diff(keys[order]) == 0, [False]])
    first = np.flatnonzero(same[1:-1] & ~same[:-2] & ~same[2:])  # edges with exactly two faces
    one, other = order[first], order[first + 1]
    # Node f is a face as it is, and count + f that face turned over.
    partner = other // 3 + count * (starts[one] == starts[other])
    side = components(
        2 * count, np.append(one // 3, one // 3 + count), np.append(partner, (partner + count) % (2 * count))
    )
    votes = np.bincount(side[:count], minlength=side.max() + 1) + np.arange(side.max() + 1) / (2 * count + 1)
    turned = votes[side[count:]] > votes[side[:count]]
    pieces = np.unique(np.minimum(side[:count], side[count:]), return_inverse=True)[1]
    return Mesh(mesh.vertices, np.where(turned[:, None], faces[:, ::-1], faces)), pieces


def mend(mesh: Mesh, distinct: Mesh | None = None, quick: bool = False) -> Mesh | None:
    """A sound mesh with all the surface that is not buried, in the unit cube; None if its faces give none.

    `distinct` are its distinct faces, where they are known already. `quick` leaves out wrapping, which takes seconds.
    """
    distinct = distinct_faces(mesh) if distinct is None else distinct
    if is_sound(distinct):
        return without_buried_pieces(distinct)
    if not 0 < len(distinct.faces) <= MOST_MENDED:
        return None
    two_sided = len(distinct.faces) < 0.7 * len(mesh.faces) and _has_backs(weld(mesh).faces)
    mesh, pieces = wind_alike(distinct)
    mended = _piece_by_piece(mesh, pieces, two_sided, may_wrap=not quick and len(pieces) > FEW_FACES)
    return mended if mended or quick else _wrap(mesh, pieces, two_sided)


def _has_backs(faces: np.ndarray) -> bool:
    """Whether most faces come with their reverse. Their maker meant the backs to be seen, so no lid may hide them."""
    turned = np.take_along_axis(faces, (faces.argmin(1)[:, None] + np.arange(3)) % 3, 1)
    return len(np.unique(np.sort(faces, 1), axis=0)) < 0.7 * len(np.unique(turned, axis=0))


def _piece_by_piece(mesh: Mesh, pieces: np.ndarray, two_sided: bool, may_wrap: bool) -> Mesh | None:
    if pieces.max() >= MOST_PIECES:
        return None
    areas = np.bincount(pieces, np.linalg.norm(face_normals(mesh), axis=1))
    shells = []
    wrapped = 0 if may_wrap else MOST_WRAPPED
    for piece, area in enumerate(areas):
        own = keep_faces(mesh, pieces == piece)
        as_wall = two_sided or _lid_would_bury(own, mesh, pieces != piece)
        solid = next((made for made in _closings(own, as_wall) if is_sound(made)), None)
        if solid is None and len(areas) > 1 and (wrapped := wrapped + len(own.faces)) <= MOST_WRAPPED:
            solid = _wrap(own, np.zeros(len(own.faces), int), as_wall)
        if solid is not None:
            shells.append(Shell(solid, not as_wall and signed_volume(_lidded(own)) < 0))
        elif area > SCRAP * areas.sum():
            return None
    if len(shells) <= 1:
        return shells[0].solid if shells else None
    levels = nesting_levels(shells)
    for overlap in (0, OVERLAP, 3 * OVERLAP):
        united = _unite([shell.solid for shell in shells], levels, overlap)
        united = collapse_edges(united, 4, 1e-11 + 0.1 * overlap**2, untangle=True, weights=size_weights(united))
        if is_sound(united):
            return without_buried_pieces(united)
    return None


def is_room(mesh: Mesh) -> bool:
    """Whether it is meant to be seen from inside: its largest piece faces inwards, round something that does not.

    An inward piece with nothing in it has only been turned inside out.
    """
    if signed_volume(mesh) > 0 and is_closed(mesh.faces):
        return False
    mesh, pieces = wind_alike(mesh)
    if not pieces.any():
        return False
    largest = np.bincount(pieces, np.linalg.norm(face_normals(mesh), axis=1)).argmax()
    walls = _lidded(keep_faces(mesh, pieces == largest))
    others = keep_faces(mesh, pieces != largest)
    if signed_volume(walls) >= 0 or not has_surface(others):
        return False
    points, normals = spread_points(others, PROBES)
    within = winding_numbers(build_tree(walls), points) < 0
    # A model that is inside out as a whole has its other pieces facing inwards too.
    tree = build_tree(others)
    outward = winding_numbers(tree, lifted(tree, points, normals)) >= 0
    return bool(within.mean() > 0.5 and outward.mean() > 0.5)


def _lid_would_bury(piece: Mesh, mesh: Mesh, others: np.ndarray) -> bool:
    """Whether an open piece holds others that can be seen through its opening, as a crate holds apples."""
    if not others.any() or (twin_edges(piece.faces) != OPEN).all():
        return False
    corners = mesh.vertices[mesh.faces]
    within = others & ((corners >= piece.vertices.min(0)) & (corners <= piece.vertices.max(0))).all((1, 2))
    contents = Mesh(mesh.vertices, mesh.faces[within])
    lidded = _lidded(piece)
    if not has_surface(contents) or signed_volume(lidded) <= 0:
        return False
    points, normals = spread_points(contents, PROBES)
    enclosed = winding_numbers(build_tree(lidded), points) > 0
    # From above or the side: an artist leaves out the bottom of a thing because nobody looks from below.
    directions = sphere_directions(32)[:18]
    on_show = sees_out(build_tree(mesh), points[enclosed], normals[enclosed], directions, along_normals=False)
    area, own_area = (np.linalg.norm(face_normals(part), axis=1).sum() for part in (contents, piece))
    return bool(on_show.sum() / PROBES * area > SCRAP * own_area)


def _lidded(piece: Mesh) -> Mesh:
    for loop in _borders(piece.faces):
        piece = _flat_lid(piece, np.array(loop))
    return piece


def _closings(piece: Mesh, two_sided: bool) -> Iterator[Mesh]:
    """Ways to close one piece, the most faithful first."""
    if two_sided:
        yield _walled(piece)
    yield (capped := _capped(piece))
    yield _walled(piece)
    allowance = CUT_AWAY * np.linalg.norm(face_normals(piece), axis=1).sum()
    for _ in range(4):  # cut out what is tangled, and put lids on the holes
        twins = twin_edges(capped.faces).reshape(-1, 3)
        fans = fans_of(capped.faces)
        flawed = (
            np.bincount(capped.faces.ravel()[np.unique(fans, return_index=True)[1]], minlength=len(capped.vertices)) > 1
        )
        flawed[capped.faces[crossing_faces(capped) | (twins == CROWDED).any(1)]] = True
        cut = flawed[capped.faces].any(1)
        if cut.all() or not cut.any():
            return
        pieces = pieces_of(capped.faces[~cut])
        cut[~cut] = pieces != np.bincount(pieces).argmax()
        allowance -= np.linalg.norm(face_normals(capped)[cut], axis=1).sum()
        if allowance < 0:
            return
        yield (capped := _capped(keep_faces(capped, ~cut)))


def _borders(faces: np.ndarray) -> list[list[int]]:
    """The loops of vertices round each hole, in the order of the faces that would fill it."""
    edges = np.flatnonzero(twin_edges(faces) == OPEN)
    following: dict[int, list[int]] = {}
    for start, end in zip(faces.ravel()[edges].tolist(), np.roll(faces, -1, 1).ravel()[edges].tolist(), strict=True):
        following.setdefault(end, []).append(start)
    loops = []
    for first in following:
        path = {first: None}  # an ordered set
        while following.get(last := next(reversed(path))):
            vertex = following[last].pop()
            if vertex in path:
                loop = [vertex]
                while next(reversed(path)) != vertex:
                    loop.insert(1, path.popitem()[0])
                loops.append(loop)
            path[vertex] = None
    return loops


def _capped(piece: Mesh) -> Mesh:
    """With a lid on each hole, and facing outwards. A lid is flat if that crosses nothing, and else a low cone."""
    loops = _borders(piece.faces)
    capped = piece
    for lid in (_flat_lid, _cone_lid) if loops else ():
        capped = piece
        for loop in loops:
            capped = lid(capped, np.array(loop))
        if is_closed(capped.faces) and not crossing_faces(capped).any():
            break
    return inside_out(capped) if signed_volume(capped) < 0 else capped


def _flat_lid(mesh: Mesh, loop: np.ndarray) -> Mesh:
    corners = mesh.vertices[loop] - mesh.vertices[loop].mean(0)
    normal = np.cross(corners, np.roll(corners, -1, 0)).sum(0)
    axes = np.linalg.svd(normal[None])[2]
    flat = corners @ np.stack([axes[1], np.cross(normal, axes[1]) / max(np.linalg.norm(normal), 1e-300)], 1)
    return Mesh(mesh.vertices, np.concatenate([mesh.faces, loop[manifold3d.triangulate([flat]).reshape(-1, 3)]]))


def _cone_lid(mesh: Mesh, loop: np.ndarray) -> Mesh:
    fan = np.stack([loop, np.roll(loop, -1), np.full(len(loop), len(mesh.vertices))], 1)
    return Mesh(np.vstack([mesh.vertices, mesh.vertices[loop].mean(0)]), np.concatenate([mesh.faces, fan]))


def _vertex_normals(mesh: Mesh) -> np.ndarray:
    """Weighted by angle, so that they do not depend on how flat sides are divided."""
    normals = face_normals(mesh)
    sums = np.zeros_like(mesh.vertices)
    doubled = np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    for corner in range(3):
        a, b, c = mesh.vertices[np.roll(mesh.faces, -corner, 1)].transpose(1, 0, 2)
        angles = np.arctan2(doubled, ((b - a) * (c - a)).sum(1, keepdims=True))
        np.add.at(sums, mesh.faces[:, corner], angles * normals / doubled)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-300)


def _walled(piece: Mesh) -> Mesh:
    """A sheet as a thin wall: a front, a back and a rim."""
    faces = fans_of(piece.faces)
    vertices = np.empty((count := faces.max() + 1, 3))
    vertices[faces] = piece.vertices[piece.faces]
    edges = np.flatnonzero(twin_edges(faces) == OPEN)
    if len(edges) == 0:
        return piece
    lift = WALL / 2 * _vertex_normals(Mesh(vertices, faces))
    a = faces.ravel()[edges]
    b = np.roll(faces, -1, 1).ravel()[edges]
    rim = np.concatenate([np.stack([b, a, a + count], 1), np.stack([b, a + count, b + count], 1)])
    return Mesh(np.vstack([vertices + lift, vertices - lift]), np.concatenate([faces, faces[:, ::-1] + count, rim]))


def _wrap(mesh: Mesh, pieces: np.ndarray, two_sided: bool) -> Mesh | None:
    """For faces that cross at will: give each a little thickness, unite them all, and keep the outer skin."""
    if len(pieces) > MOST_WRAPPED:
        return None
    corners = []
    for piece in range(pieces.max() + 1):
        own = keep_faces(mesh, pieces == piece)
        lidded = _lidded(own)
        areas = np.linalg.norm(face_normals(lidded), axis=1)
        is_sheet = two_sided or areas.sum() > 1.8 * areas[: len(own.faces)].sum()
        corners.append(own.vertices[own.faces] if is_sheet else lidded.vertices[lidded.faces])
    cube = WALL * np.array(list(product((-1, 1), repeat=3)))
    for brush in (cube, cube[[0, 3, 5, 6]], 2 * cube[[1, 2, 4, 7]], 3 * cube):  # another may leave no faces touching
        slabs = (np.concatenate(corners)[:, :, None] + brush).reshape(-1, 3 * len(brush), 3)
        skin = _as_mesh(_union([manifold3d.Manifold.hull_points(slab) for slab in slabs]), WALL / 10, cavities=False)
        skin = collapse_edges(skin, 4, 0.1 * brush.max() ** 2, untangle=True)  # takes the bevels off
        if is_sound(skin):
            return skin
    return None


def _unite(solids: list[Mesh], levels: np.ndarray, overlap: float) -> Mesh:
    """Solids of even levels are added, and those of odd ones hollowed out. All grow by about `overlap` first."""
    parts = []
    for solid, share in zip(solids, np.random.default_rng(0).uniform(1, 2, len(solids)), strict=True):
        vertices = solid.vertices + share * overlap * _vertex_normals(solid)
        parts.append(manifold3d.Manifold(manifold3d.Mesh64(vertices, np.ascontiguousarray(solid.faces, np.uint64))))
    whole = manifold3d.Manifold()
    for level in range(levels.max() + 1):
        union = _union([part for part, own in zip(parts, levels, strict=True) if own == level])
        whole = whole - union if level % 2 else whole + union
    return _as_mesh(whole, overlap / 5, cavities=bool(levels.any()))


def _union(parts: list[manifold3d.Manifold]) -> manifold3d.Manifold:
    return manifold3d.Manifold.batch_boolean(parts, manifold3d.OpType.Add)


def _as_mesh(solid: manifold3d.Manifold, tolerance: float, cavities: bool) -> Mesh:
    """Unless `cavities` were meant, they are pockets that chance left between the parts."""
    made = solid.simplify(tolerance).to_mesh64()
    mesh = Mesh(np.array(made.vert_properties)[:, :3], np.array(made.tri_verts, np.int64))
    if len(mesh.faces) == 0:
        return mesh
    pieces = pieces_of(mesh.faces)
    volumes = piece_volumes(mesh, pieces)[pieces]
    return keep_faces(mesh, (np.abs(volumes) if cavities else volumes) > CRUMB)
