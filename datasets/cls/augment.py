"""Random changes that leave an object's class as it is, and captions made from its proportions."""

import math

import numpy as np

from tercet.models.jit import jit

from .config import AugmentConfig

DESCRIPTIVE_WORDS = "a flat low tall towering thin long tapering flaring bottom-heavy top-heavy object"
STRENGTHS = ("scale", "shift", "jitter", "estimated_normals")  # the settings that may follow a schedule


def augment(
    rows: np.ndarray, config: AugmentConfig, strengths: dict[str, float], up: int, rng: np.random.Generator
) -> np.ndarray:
    """Rows of xyz, or of xyz, normal and estimated normal, to [N, 3] or [N, 6]."""
    angle = {"none": 0, "quarter": rng.integers(4) * math.pi / 2, "any": rng.uniform(0, 2 * math.pi)}[config.turn]
    mirrored = config.mirror and rng.random() < 0.5
    largest = 1 + strengths["scale"]
    stretch = largest ** rng.uniform(-1, 1, 3) if config.stretch == "log" else rng.uniform(1 / largest, largest, 3)
    shift = strengths["shift"] * rng.uniform(-1, 1, 3)
    noise = rng.standard_normal((len(rows), 3), np.float32) if strengths["jitter"] else None
    normals = 0
    if rows.shape[1] > 3:
        normals = 6 if rng.random() < strengths["estimated_normals"] else 3
    moved = _move(rows, up, float(angle), -1.0 if mirrored else 1.0, stretch, shift, normals)
    if noise is not None:
        moved[:, :3] += np.float32(strengths["jitter"]) * noise
    return moved


@jit
def _move(
    rows: np.ndarray, up: int, angle: float, sign: float, stretch: np.ndarray, shift: np.ndarray, normals: int
) -> np.ndarray:
    """Turn, mirror, stretch and shift. `normals` is the column at which they start, or 0 for none."""
    a = (up + 1) % 3
    b = (up + 2) % 3
    cos = math.cos(angle)
    sin = math.sin(angle)
    out = np.empty((len(rows), 6 if normals else 3), np.float32)
    for i in range(len(rows)):
        out[i, a] = sign * (cos * rows[i, a] - sin * rows[i, b]) * stretch[a] + shift[a]
        out[i, b] = (sin * rows[i, a] + cos * rows[i, b]) * stretch[b] + shift[b]
        out[i, up] = rows[i, up] * stretch[up] + shift[up]
        if normals:
            u = rows[i, normals + a]
            v = rows[i, normals + b]
            w = rows[i, normals + up]
            u, v, w = sign * (cos * u - sin * v) / stretch[a], (sin * u + cos * v) / stretch[b], w / stretch[up]
            scale = 1 / math.sqrt(u * u + v * v + w * w + 1e-30)
            out[i, 3 + a] = u * scale
            out[i, 3 + b] = v * scale
            out[i, 3 + up] = w * scale
    return out


def describe_shape(points: np.ndarray, name: str, up: int) -> str:
    """Such as "a tall thin top-heavy lamp". It gives alignment more to learn than the class alone."""
    low = points.min(0)
    size = np.maximum(np.ptp(points, axis=0), 1e-6)
    narrow, wide = np.sort(np.delete(size, up))
    box = (points - low) / size  # in 0..1
    sideways = np.abs(np.delete(box, up, 1) - 0.5).max(1)
    top, bottom = sideways[box[:, up] > 0.75], sideways[box[:, up] < 0.25]
    taper = top.mean() - bottom.mean() if len(top) and len(bottom) else 0
    words = [
        ("flat", "low", "", "tall", "towering")[np.searchsorted([0.25, 0.7, 1.4, 2.8], size[up] / wide)],
        ("thin", "long", "")[np.searchsorted([0.3, 0.7], narrow / wide)],
        ("tapering", "", "flaring")[np.searchsorted([-0.1, 0.1], taper)],
        ("bottom-heavy", "", "top-heavy")[np.searchsorted([0.42, 0.58], box[:, up].mean())],
    ]
    return " ".join(["a", *filter(None, words), name.replace("_", " ")])
