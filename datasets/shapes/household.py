"""Built-in things for a table: cartons, cans, balls and vessels, y up, in metres and without colour."""

import numpy as np

from tercet.datasets.io import Geometry
from tercet.datasets.shapes.solids import Builder

KINDS = ("box", "box", "box", "book", "can", "can", "bottle", "bowl", "cup", "mug", "ball")
SIDES = 24


def make_thing(number: int) -> tuple[str, Geometry]:
    b = Builder(np.random.default_rng([17, number]))
    kind = KINDS[number % len(KINDS)]
    if kind == "box":
        b.box(0, (0, 0, 0), (b.between(0.06, 0.2), b.between(0.08, 0.26), b.between(0.03, 0.09)))
    elif kind == "book":
        b.box(0, (0, 0, 0), (b.between(0.11, 0.19), b.between(0.015, 0.045), b.between(0.16, 0.25)))
    elif kind == "can":
        radius = b.between(0.03, 0.07)
        b.lathe(0, [(radius, 0), (radius, b.between(0.04, 0.2))], SIDES)
    elif kind == "bottle":
        radius = b.between(0.028, 0.045)
        neck = b.between(0.012, 0.02)
        height = b.between(0.15, 0.28)
        shoulder = height * b.between(0.55, 0.75)
        b.lathe(0, [(radius, 0), (radius, shoulder), (neck, shoulder + 0.15 * height), (neck, height)], SIDES)
    elif kind == "ball":
        angles = np.linspace(0, np.pi, 13)
        profile = np.stack([np.sin(angles).round(9), 1 - np.cos(angles)], 1) * b.between(0.03, 0.06)
        b.lathe(0, profile.tolist(), SIDES)
    else:
        _vessel(b, kind)
    return kind, Geometry(np.concatenate(b.vertices), np.concatenate(b.faces))


def _vessel(b: Builder, kind: str) -> None:
    wide = kind == "bowl"
    wall = 0.005
    rim = b.between(0.06, 0.11) if wide else b.between(0.035, 0.048)
    height = b.between(0.04, 0.09) if wide else b.between(0.07, 0.12)
    foot = rim * (b.between(0.4, 0.6) if wide else b.between(0.65, 0.9) if kind == "cup" else 1)
    outside = [
        (foot + (rim - foot) * share ** (0.6 if wide else 1), height * share) for share in (0, 0.15, 0.4, 0.7, 1)
    ]
    b.lathe(0, outside + [(radius - wall, max(y, wall)) for radius, y in outside[::-1]], SIDES)
    if kind == "mug":
        across = np.linspace(0, 2 * np.pi, 8, endpoint=False)
        rings = []
        for angle in np.linspace(-np.pi / 2, np.pi / 2, 8):
            reach = 0.32 * height + 0.005 * np.cos(across)
            x = rim - wall / 2 + reach * np.cos(angle)
            y = height / 2 + reach * np.sin(angle)
            rings.append(np.stack([x, y, 0.007 * np.sin(across)], 1))
        b.loft(0, rings)
