"""Plants. Each is about one unit tall; part numbers follow `catalogue.py`."""

import numpy as np

from .solids import Builder


def tree(b: Builder) -> None:
    trunk = b.between(0.15, 0.4)
    radius = b.between(0.22, 0.4)
    sides = b.pick(5, 6, 7)
    girth = b.between(0.05, 0.08)
    b.lathe(0, [(girth, 0), (girth * 0.7, trunk + 0.05)], b.pick(4, 5, 6))
    if b.chance(0.5):  # a conifer: stacked cones
        tiers = b.pick(1, 2, 3, 4)
        step = (1 - trunk) / (tiers + 0.7)
        for tier in range(tiers):
            bottom = trunk + tier * step
            b.lathe(1, [(radius * (1 - 0.7 * tier / tiers), bottom), (0, bottom + 1.7 * step)], sides)
        return
    crown = 1 - trunk
    widest = trunk + crown * b.between(0.25, 0.4)
    upper = trunk + crown * b.between(0.65, 0.8)
    top = radius * 0.35 if b.chance(0.5) else 0
    b.lathe(1, [(radius * 0.5, trunk), (radius, widest), (radius * b.between(0.7, 0.95), upper), (top, 1)], sides)
    if trunk > 0.28 and b.chance(0.6):
        x = b.pick(-1, 1) * b.between(0.25, 0.33)
        b.rod(0, (0, trunk * 0.5, 0), (x, trunk, 0), 0.028)
        b.lathe(1, [(0, -0.08), (b.between(0.11, 0.15), 0.02), (0, 0.14)], 5, (x, trunk, 0))


def cactus(b: Builder) -> None:
    radius = b.between(0.08, 0.13)
    pot = b.between(0.15, 0.25) if b.chance(0.5) else 0.0
    b.lathe(0, [(radius, max(pot - 0.03, 0)), (radius, 0.92), (radius * 0.5, 1)], b.pick(5, 6, 8))
    arms = b.pick(1, 2, 2, 3)
    phase = b.pick(0, 1) * np.pi
    for index in range(arms):
        low = b.between(0.33, 0.55)
        reach = b.between(0.26, 0.36)
        thick = b.between(0.07, 0.1)
        high = low + b.between(0.22, 0.36)
        outline = [(0.03, low), (reach - 0.05, low), (reach, low + 0.06), (reach, high), (reach - thick, high)]
        outline += [(reach - thick, low + thick), (0.03, low + thick)]
        b.extrude(1, outline, 2, -thick / 2, thick / 2, phase + index * 2 * np.pi / arms)
    if pot:
        b.lathe(2, [(radius + 0.05, 0), (radius + b.between(0.08, 0.13), pot)], b.pick(4, 6, 8))


def mushroom(b: Builder) -> None:
    caps = [(0.0, 1.0)] + ([(b.between(0.36, 0.44), b.between(0.35, 0.45))] if b.chance(0.3) else [])
    radius = b.between(0.3, 0.5)
    stem = b.between(0.09, 0.16)
    under = b.between(0.5, 0.75)
    sides = b.pick(6, 7, 8)
    stalk = [(stem * b.between(1, 1.4), 0), (stem * 0.85, under + 0.05)]
    cap = [(radius, under), (radius * b.between(0.65, 0.9), (1 + under) / 2 + 0.03), (radius * 0.3 * b.pick(0, 1), 1)]
    for x, scale in caps:
        b.lathe(0, [(r * scale, y * scale) for r, y in stalk], sides - 2, (x, 0, 0))
        b.lathe(1, [(r * scale, y * scale) for r, y in cap], sides, (x, 0, 0))


def flower(b: Builder) -> None:
    petals, reach = b.pick(4, 5, 6), b.between(0.19, 0.28)
    head = 1 - reach
    b.box(0, (0, 0, -0.02), (0.04, head, 0.04))
    b.rod(3, (0, head, -0.055), (0, head, 0.07), 0.075, 6)
    width = b.between(0.3, 0.42) * np.pi / petals * 2
    for angle in np.arange(petals) * 2 * np.pi / petals:
        polar = [(0.05, 0), (reach * 0.75, -width), (reach, 0), (reach * 0.75, width)]
        b.extrude(2, [(r * np.sin(angle + a), head + r * np.cos(angle + a)) for r, a in polar], 2, 0.01, 0.05)
    for index in range(b.pick(1, 2, 2)):
        y, length = b.between(0.1, 0.3), b.between(0.2, 0.3)
        outline = [(0.005, y), (length * 0.7, y + 0.03), (length, y + 0.18), (length * 0.35, y + 0.14)]
        b.extrude(1, outline, 2, -0.018, 0.018, index * np.pi + b.between(-0.5, 0.5))
