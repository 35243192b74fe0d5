"""3-vectors as tuples, which compiled loops keep in registers; small arrays would be allocated."""

import math

import numpy as np

from tercet.models.jit import kernel

Vector = tuple[float, float, float]


@kernel
def row(array: np.ndarray, index: int) -> Vector:
    return np.float64(array[index, 0]), np.float64(array[index, 1]), np.float64(array[index, 2])


@kernel
def put(out: np.ndarray, values: tuple[float, ...]) -> None:
    """out[: len(values)] = values, without the check of shapes, whose message takes seconds to compile."""
    for index in range(len(values)):
        out[index] = values[index]


@kernel
def minus(u: Vector, v: Vector) -> Vector:
    return u[0] - v[0], u[1] - v[1], u[2] - v[2]


@kernel
def plus(u: Vector, v: Vector, times: float) -> Vector:
    return u[0] + times * v[0], u[1] + times * v[1], u[2] + times * v[2]


@kernel
def scaled(u: Vector, times: float) -> Vector:
    return u[0] * times, u[1] * times, u[2] * times


@kernel
def dot(u: Vector, v: Vector) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@kernel
def cross(u: Vector, v: Vector) -> Vector:
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]


@kernel
def length(u: Vector) -> float:
    return math.sqrt(dot(u, u))


@kernel
def distance(u: Vector, v: Vector) -> float:
    return length(minus(u, v))


@kernel
def unit(u: Vector) -> Vector:
    """Zero stays zero."""
    return scaled(u, 1 / max(length(u), 1e-12))


@kernel
def to_segment(point: Vector, start: Vector, end: Vector) -> Vector:
    """From `point` to the nearest place on the segment."""
    along, offset = minus(end, start), minus(start, point)
    return plus(offset, along, min(max(-dot(offset, along) / max(dot(along, along), 1e-30), 0.0), 1.0))


@kernel
def in_box(point: Vector, box: np.ndarray) -> bool:
    """`box` [2, 3] holds the lowest and the highest corner."""
    return box[0, 0] < point[0] < box[1, 0] and box[0, 1] < point[1] < box[1, 1] and box[0, 2] < point[2] < box[1, 2]
