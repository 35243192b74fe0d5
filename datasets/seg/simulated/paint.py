"""The colours of a scene's meshes. They are repainted and printed on, so that a few meshes give many looks."""

from typing import NamedTuple

import numpy as np

from tercet.datasets.io import Appearance


class Coat(NamedTuple):
    appearance: Appearance | None  # the mesh's own colours, if they show
    mixing: np.ndarray  # [3, 3] of those
    base: np.ndarray  # [3] its colour if they do not
    waves: np.ndarray  # [3, inks * 3] where the sum of three of these is above an ink's level, that ink covers it
    levels: np.ndarray  # [inks]
    inks: np.ndarray  # [inks, 3]


def draw_coat(appearance: Appearance | None, size: float, rng: np.random.Generator, plain: bool = False) -> Coat:
    """`size` is that of the thing, which its print follows. A `plain` coat is greyish, with a faint print."""

    def color() -> np.ndarray:
        saturation = rng.uniform(0, 0.12 if plain else 0.3)
        return (rng.uniform(0.18, 0.95) + rng.normal(0, saturation, 3)).clip(0.03, 1)

    if rng.random() < 0.2:
        appearance = None
    channels = rng.permutation(3) if rng.random() < 0.5 else np.arange(3)
    mixing = np.eye(3)[channels] * rng.uniform(0.75, 1.25)
    base = color()
    is_printed = rng.random() < (0.6 if appearance is None else 0.25)
    count = rng.integers(1, 5) if is_printed else 0
    waves = rng.normal(size=(3, count, 3)) * np.exp(rng.uniform(1.3, 3.4, (1, count, 1))) / size
    inks = np.array([color() for _ in range(count)]).reshape(-1, 3)
    if plain:
        inks = base + (inks - base) / 4
    return Coat(appearance, mixing, base, waves.reshape(3, -1), rng.uniform(0.2, 1.6, count), inks)


def paint(coat: Coat, faces: np.ndarray, weights: np.ndarray, places: np.ndarray) -> np.ndarray:
    """[n, 3]: on its mesh's `faces` [n], at the barycentric `weights` [n, 3], which lie at `places` [n, 3]."""
    if coat.appearance is None:
        colors = np.tile(coat.base, (len(faces), 1))
    else:
        colors = coat.appearance.color_at(faces, weights, smooth=False) @ coat.mixing
    waves = np.sin((places @ coat.waves).astype(np.float32))
    sums = waves.reshape(len(faces), len(coat.inks), 3) @ np.ones(3)
    for ink, covered in zip(coat.inks, (sums > coat.levels).T, strict=True):
        colors[covered] = ink
    return colors
