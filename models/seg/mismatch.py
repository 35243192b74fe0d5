"""Ways in which a scan is unlike those that a model was trained on."""

from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from tercet.common.errors import UserError

COARSEST = 8  # times the training scans' spacing; beyond these two, the unit is likelier at fault than the scanner
FINEST = 1 / 30
HOPELESS = 30  # every point would have a voxel to itself, with nothing round it
TALL = 1.2  # height over the narrower width; a table top or a room is flatter
HIGHER = 5  # times the training scans' height: a room beside a table top, or a street beside a room
LOWER = 1 / 10  # a crop is lower too, and does no harm
PLANAR = (
    0.06,
    0.25,
)  # shares of the points on one plane: a plant has less than the first, a table more than the second
PROBES = 1000  # points, and planes through three of them


def measure_scene(points: np.ndarray) -> dict[str, float]:
    """What `mismatches` compares: the distance between neighbours, the height, and the share on one plane."""
    plane_share = float(_trial_planes(points)[1].max(initial=0))
    low, high = np.quantile(points[:: len(points) // 20_000 + 1], [0.01, 0.99], axis=0)
    *widths, height = high - low
    if len(points) > 50_000:  # a patch shows the spacing as well as the whole does
        reach = np.abs(points[:, :2] - points[len(points) // 2, :2]).sum(1)
        points = points[np.argpartition(reach, 50_000)[:50_000]]
    points = np.unique(points, axis=0)  # a mesh may repeat its vertices
    gaps = cKDTree(points, balanced_tree=False).query(points[:: len(points) // 500 + 1], k=2)[0][:, 1]
    gaps = gaps[np.isfinite(gaps)]
    return {
        "spacing": float(np.median(gaps)) if len(gaps) else 0.0,
        "tallness": float(height / max(min(widths), 1e-30)),
        "height": float(height),
        "plane_share": plane_share,
    }


def leaning_floor(points: np.ndarray) -> bool:
    """Whether the largest plane that has the scene on one side of it is not level. A tall plant has no such plane."""
    normals, shares, is_one_sided = _trial_planes(points)
    shares = shares * is_one_sided
    if shares.max(initial=0) <= 0.2:  # too small for a floor
        return False
    return bool(abs(normals[shares.argmax(), 2]) < np.cos(np.radians(26)))


def _trial_planes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random planes' normals, the share of the points on each, and whether the rest is on one side of it."""
    rng = np.random.default_rng(0)
    points = points[rng.integers(len(points), size=PROBES)]
    a, b, c = points[rng.integers(len(points), size=(3, PROBES))]
    normals = np.cross(b - a, c - a)
    lengths = np.linalg.norm(normals, axis=1)
    anchors = a[lengths > 0]
    normals = normals[lengths > 0] / lengths[lengths > 0, None]

    thickness = 0.003 * np.linalg.norm(np.subtract(*np.quantile(points, [0.99, 0.01], axis=0)))
    heights = normals @ points.T - (normals * anchors).sum(1, keepdims=True)  # [planes, points]
    heights /= max(thickness, 1e-30)
    one_sided = np.minimum((heights > 3).mean(1), (heights < -3).mean(1)) < 0.05
    return normals, (np.abs(heights) < 1).mean(1), one_sided


def mismatches(
    points: np.ndarray, colors: np.ndarray | None, trained_on: dict[str, Any], is_level: bool = False
) -> list[str]:
    """Warnings. A scan on which the network can see nothing at all is refused."""
    if not trained_on:
        return []
    measured = measure_scene(points)
    found = []
    ratio = measured["spacing"] / max(trained_on["spacing"], 1e-30)
    if ratio > COARSEST or 0 < ratio < FINEST:
        found.append(
            f"its points are {measured['spacing']:.3g} apart, those in training {trained_on['spacing']:.3g}; "
            f"if its unit differs, set data.scale (0.001 turns millimetres into metres)"
        )
        if ratio > HOPELESS and len(points) >= PROBES:
            raise UserError(found[0])
    if not is_level and measured["tallness"] > max(TALL, 2 * trained_on["tallness"]) and leaning_floor(points):
        found.append("it is much taller for its width than the training scenes; if z is not its up axis, set data.up")
    if "height" in trained_on and (why := _other_kind(measured, trained_on)) and not found:
        found.append(f"it is unlike the training scans, as {why}; expect poor results, or train on such scans")
    if colors is None and trained_on["colors"]:
        found.append("it has no colour, but the model was trained with colour; expect worse results")
    return found


def _other_kind(measured: dict[str, float], trained_on: dict[str, Any]) -> str | None:
    if not trained_on["height"] * LOWER <= measured["height"] <= trained_on["height"] * HIGHER:
        return f"it is {measured['height']:.3g} high and they are {trained_on['height']:.3g}"
    least, most = sorted([measured["plane_share"], trained_on["plane_share"]])
    if least < PLANAR[0] and most > max(PLANAR[1], 4 * least):
        return f"{measured['plane_share']:.0%} of it lies on one plane and {trained_on['plane_share']:.0%} of them"
    return None
