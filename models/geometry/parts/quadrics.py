"""What it costs to move a vertex of an asset: an estimate of the squared error that this adds to its pictures.

After Hoppe, "New quadric metric for simplifying meshes with appearance attributes". The corners round a vertex that
agree in an attribute form a wedge. A wedge holds the mean of its faces' linear functions for that attribute, and its
vertex's quadric holds their variance about it. So two wedges merge as two samples' means and variances do.
"""

from typing import NamedTuple

import numpy as np

from tercet.models.geometry.simplify.collapse import add_plane
from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.vectors import Vector, cross, dot, length, minus, plus, row, scaled, unit
from tercet.models.jit import kernel

WIDTH = 4  # numbers in an attribute, at most
# An outline or a seam that moves by d spoils a strip of width d. A quadric has d squared: divide by a usual d.
USUAL_MOVE = 0.004
FLAT = 1 / (0.3 * USUAL_MOVE)  # a flat face costs as much as one that is curved with a radius of 0.3
OUTLINE = 0.3  # of an edge, for each radian by which the surface bends there
BORDER = 1.0  # of an open edge, which is an outline from every side
SEAM = 0.3  # of an edge between two materials or UV charts


class Wedges(NamedTuple):
    corners: np.ndarray  # [F, 3, A] the wedge of each corner, for each attribute
    widths: np.ndarray  # [A] numbers in each attribute
    functions: np.ndarray  # [W, WIDTH, 4] from (x, y, z, 1) to the attribute
    weights: np.ndarray  # [W]


class Attribute(NamedTuple):
    """One attribute before any collapse."""

    wedges: np.ndarray  # [F, 3], counted from 0
    values: np.ndarray  # [F, 3, C]
    costs: np.ndarray  # [F] of a squared change, for each unit of area


def start_quadrics(
    mesh: Mesh, twins: np.ndarray, seen: np.ndarray, slopes: np.ndarray, seams: np.ndarray, attributes: list[Attribute]
) -> tuple[np.ndarray, Wedges]:
    """The quadrics [V, 4, 4] and the wedges.

    `seen` [F] weighs each face, `slopes` [F] is what its texture adds to the cost of a move, and `seams` [3F] is the
    contrast across each half-edge, from 0 to 1.
    """
    quadrics = np.zeros((len(mesh.vertices), 4, 4))
    _add_shape(mesh.vertices, mesh.faces, twins, seen, slopes, seams, quadrics)
    starts = np.cumsum([0, *(attribute.wedges.max() + 1 for attribute in attributes)])
    wedges = Wedges(
        np.empty((len(mesh.faces), 3, len(attributes)), np.int64),
        np.array([attribute.values.shape[2] for attribute in attributes], np.int64),
        np.zeros((starts[-1] + 1, WIDTH, 4)),  # the last is scratch
        np.zeros(starts[-1] + 1),
    )
    for number, attribute in enumerate(attributes):
        wedges.corners[..., number] = attribute.wedges + starts[number]
        values = np.ascontiguousarray(attribute.values, np.float64)
        _add_attribute(mesh.vertices, mesh.faces, values, attribute.costs * seen, number, wedges, quadrics)
    return quadrics, wedges


def wedge_values(wedges: Wedges, mesh: Mesh, number: int) -> np.ndarray:
    """[F, 3, C]: attribute `number` at each corner."""
    functions = wedges.functions[wedges.corners[..., number], : wedges.widths[number]]  # [F, 3, C, 4]
    return np.einsum("fkcx,fkx->fkc", functions[..., :3], mesh.vertices[mesh.faces]) + functions[..., 3]


@kernel
def _corners(vertices: np.ndarray, faces: np.ndarray, face: int) -> tuple[Vector, Vector, Vector]:
    return row(vertices, faces[face, 0]), row(vertices, faces[face, 1]), row(vertices, faces[face, 2])


@kernel
def _add_shape(
    vertices: np.ndarray,
    faces: np.ndarray,
    twins: np.ndarray,
    seen: np.ndarray,
    slopes: np.ndarray,
    seams: np.ndarray,
    quadrics: np.ndarray,
) -> None:
    """Each vertex gets the planes of its faces, and walls along borders and seams."""
    for face in range(len(faces)):
        corners = _corners(vertices, faces, face)
        normal = cross(minus(corners[1], corners[0]), minus(corners[2], corners[0]))
        area = length(normal) / 2
        normal = scaled(normal, 1 / max(2 * area, 1e-300))
        for corner in range(3):
            following = (corner + 1) % 3
            side = minus(corners[following], corners[corner])
            twin = twins[3 * face + corner]
            bend = np.pi
            wall = BORDER
            if twin >= 0:
                a, b, c = _corners(vertices, faces, twin // 3)
                other = cross(minus(b, a), minus(c, a))
                bend = np.arctan2(length(cross(normal, other)), dot(normal, other))
                # Two faces that fold back on each other have one plane, which does not hold their rim.
                wall = SEAM * seams[3 * face + corner] + BORDER / 2 * max(-np.cos(bend), 0.0)
            strip = seen[face] * length(side) / (2 * USUAL_MOVE)
            on_plane = seen[face] * area / 6 * (FLAT + slopes[face]) + OUTLINE * bend / 2 * strip
            across = scaled(unit(cross(side, normal)), (wall * strip) ** 0.5)
            for end in (corner, following):
                add_plane(quadrics, faces[face, end], scaled(normal, on_plane**0.5), corners[corner])
                if wall > 0:
                    add_plane(quadrics, faces[face, end], across, corners[corner])


@kernel
def _add_attribute(
    vertices: np.ndarray,
    faces: np.ndarray,
    values: np.ndarray,
    costs: np.ndarray,
    number: int,
    wedges: Wedges,
    quadrics: np.ndarray,
) -> None:
    scratch = len(wedges.weights) - 1
    for face in range(len(faces)):
        corners = _corners(vertices, faces, face)
        first, second = minus(corners[1], corners[0]), minus(corners[2], corners[0])
        normal = cross(first, second)
        # A needle's slope is mostly rounding, so it is damped.
        squared = dot(normal, normal) + (1e-3 * (dot(first, first) + dot(second, second))) ** 2 + 1e-300
        to_second, to_third = cross(second, normal), cross(normal, first)
        for corner in range(3):
            for channel in range(values.shape[2]):
                start = values[face, 0, channel]
                slope = scaled(to_second, (values[face, 1, channel] - start) / squared)
                slope = plus(slope, to_third, (values[face, 2, channel] - start) / squared)
                for axis in range(3):
                    wedges.functions[scratch, channel, axis] = slope[axis]
                wedges.functions[scratch, channel, 3] = values[face, corner, channel] - dot(slope, corners[corner])
            wedges.weights[scratch] = costs[face] * length(normal) / 6 + 1e-30
            wedge = wedges.corners[face, corner, number]
            add_variance(wedges, wedge, scratch, values.shape[2], quadrics[faces[face, corner]])
            merge(wedges, wedge, scratch, values.shape[2])


@kernel
def add_variance(wedges: Wedges, one: int, other: int, width: int, quadric: np.ndarray) -> None:
    """What is lost when two wedges share one function."""
    weight = wedges.weights[one] * wedges.weights[other] / (wedges.weights[one] + wedges.weights[other])
    functions = wedges.functions
    for channel in range(width):
        for i in range(4):
            apart = weight * (functions[one, channel, i] - functions[other, channel, i])
            for j in range(4):
                quadric[i, j] += apart * (functions[one, channel, j] - functions[other, channel, j])


@kernel
def merge(wedges: Wedges, kept: int, lost: int, width: int) -> None:
    wedges.weights[kept] += wedges.weights[lost]
    share = wedges.weights[lost] / wedges.weights[kept]
    functions = wedges.functions
    for channel in range(width):
        for i in range(4):
            functions[kept, channel, i] += share * (functions[lost, channel, i] - functions[kept, channel, i])
