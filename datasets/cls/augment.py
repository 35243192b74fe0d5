"""Random changes that leave an object's class as it is, and captions made from its proportions."""

import numpy as np

from .config import AugmentConfig

DESCRIPTIVE_WORDS = "a flat low tall towering thin long tapering flaring bottom-heavy top-heavy object"
STRENGTHS = ("scale", "shift", "jitter", "estimated_normals")  # the settings that may follow a schedule


def augment(
    rows: np.ndarray, config: AugmentConfig, strengths: dict[str, float], up: int, rng: np.random.Generator
) -> np.ndarray:
    """Rows of xyz, or of xyz, normal and estimated normal, to [N, 3] or [N, 6]."""
    angle = {"none": 0, "quarter": rng.integers(4) * np.pi / 2, "any": rng.uniform(0, 2 * np.pi)}[config.turn]
    a, b = (up + 1) % 3, (up + 2) % 3
    turn = np.eye(3, dtype=np.float32)
    turn[a, a], turn[a, b], turn[b, a], turn[b, b] = np.cos(angle), np.sin(angle), -np.sin(angle), np.cos(angle)
    if config.mirror and rng.random() < 0.5:
        turn[:, a] *= -1
    stretch = ((1 + strengths["scale"]) ** rng.uniform(-1, 1, 3)).astype(np.float32)
    points = rows[:, :3] @ (turn * stretch) + (strengths["shift"] * rng.uniform(-1, 1, 3)).astype(np.float32)
    if strengths["jitter"]:
        points += np.float32(strengths["jitter"]) * rng.standard_normal(points.shape, np.float32)
    if rows.shape[1] == 3:
        return points
    normals = (rows[:, 6:9] if rng.random() < strengths["estimated_normals"] else rows[:, 3:6]) @ (turn / stretch)
    return np.hstack([points, normals / np.sqrt(np.einsum("ij,ij->i", normals, normals))[:, None]])


def describe_shape(points: np.ndarray, name: str, up: int) -> str:
    """Such as "a tall thin top-heavy lamp". It gives alignment more to learn than the class alone."""
    low, size = points.min(0), np.maximum(np.ptp(points, axis=0), 1e-6)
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
