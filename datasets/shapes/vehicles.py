"""Vehicles, nose towards +z. Each is about one unit long; part numbers follow `catalogue.py`."""

import numpy as np

from .solids import Builder


def car(b: Builder) -> None:
    half = b.between(0.19, 0.25)
    wheel = b.between(0.075, 0.11)
    style = b.pick(0, 0, 1, 2)
    floor = wheel * 0.7
    waist = wheel * 2 + b.between(0.03, 0.07)
    outline = [(floor, -0.5), (waist, -0.5), (waist, 0.3), (waist - b.between(0.03, 0.06), 0.5), (floor, 0.5)]
    b.extrude(0, outline, 0, -half, half)
    rear, front = [(-0.33, 0.2), (-0.47, 0.27), (-0.08, 0.27)][style]  # saloon, van, pick-up
    roof = waist + b.between(0.1, 0.2)
    slope = b.between(0.05, 0.14)
    outline = [(waist - 0.02, rear), (roof, rear + (slope if style == 0 else 0)), (roof, front - slope)]
    b.extrude(1, [*outline, (waist - 0.02, front)], 0, 0.025 - half, half - 0.025)
    axle, sides = b.between(0.27, 0.34), b.pick(6, 8, 10)
    for z in (-axle, axle):
        for side in (-1, 1):
            b.rod(2, (side * (half - 0.05), wheel, z), (side * (half + 0.025), wheel, z), wheel, sides)


def airplane(b: Builder) -> None:
    radius, sides = b.between(0.06, 0.09), b.pick(4, 6)
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    circle = np.stack([np.sin(angles), np.cos(angles), np.zeros(sides)], axis=1)
    stations = [(0.032, -0.5), (radius, b.between(-0.2, -0.05)), (radius, b.between(0.28, 0.38)), (0.03, 0.5)]
    b.loft(0, [circle * r + (0, 0, z) for r, z in stations])
    span, sweep = b.between(0.36, 0.52), b.between(0.03, 0.25)
    for part, reach, lead, chord, back in ((1, span, 0.22, b.between(0.18, 0.3), sweep), (2, 0.18, -0.34, 0.13, 0.07)):
        tip = lead - back
        right = [(reach, tip), (reach, tip - chord * 0.45)]
        outline = [(0, lead), *right, (0, lead - chord), *[(-x, z) for x, z in reversed(right)]]
        b.extrude(part, outline, 1, -0.018, 0.018)
    fin = b.between(0.16, 0.24)
    b.extrude(2, [(0.004, -0.3), (fin, -0.44), (fin, -0.51), (0.004, -0.485)], 0, -0.018, 0.018)
    if b.chance(0.5):
        for side in (-1, 1):
            x = side * span * 0.45
            z = 0.22 - sweep * 0.45
            b.rod(3, (x, -0.035, z - 0.1), (x, -0.035, z + 0.06), 0.042, sides)


def boat(b: Builder) -> None:
    half = b.between(0.13, 0.22)
    deck = b.between(0.1, 0.17)
    shoulder = b.between(0.05, 0.25)
    plan = [(0, 0.5), (-half, shoulder), (-half * 0.8, -0.5), (half * 0.8, -0.5), (half, shoulder)]
    ring = np.array([(x, 0, z) for x, z in plan])
    b.loft(0, [ring * (b.between(0.4, 0.7), 0, 0.8), ring + (0, deck, 0)])
    if b.chance(0.5):
        mast = b.between(0.7, 1)
        b.box(2, (0, deck - 0.02, 0.08), (0.065, mast - deck, 0.05))
        b.extrude(3, [(deck + 0.07, 0.07), (mast - 0.06, 0.07), (deck + 0.07, -b.between(0.3, 0.45))], 0, -0.017, 0.017)
        if b.chance(0.6):
            b.extrude(3, [(deck + 0.05, 0.09), (mast - 0.16, 0.09), (deck + 0.05, 0.45)], 0, -0.017, 0.017)
        return
    length = b.between(0.25, 0.45)
    height = b.between(0.1, 0.18)
    z = b.between(-0.2, -0.08)
    b.box(1, (0, deck - 0.02, z), (half * 1.25, height, length), taper=b.between(0.75, 1))
    if b.chance(0.6):
        b.lathe(1, [(0.045, -0.04), (0.045, b.between(0.06, 0.14))], 6, (0, deck + height, z))


def rocket(b: Builder) -> None:
    radius = b.between(0.08, 0.15)
    nose = b.between(0.65, 0.82)
    fins = b.pick(3, 4)
    tail = radius * b.between(0.7, 1)
    sides = 2 * fins
    b.lathe([0, 0, 1], [(tail, 0.12), (radius, b.between(0.35, 0.5)), (radius, nose), (0, 1)], sides)
    reach = radius + b.between(0.1, 0.2)
    top = b.between(0.3, 0.45)
    for index in range(fins):
        outline = [(tail * 0.6, 0.17), (reach, 0), (reach, 0.14), (tail * 0.6, top)]
        b.extrude(2, outline, 2, -0.018, 0.018, index * 2 * np.pi / fins)
    if b.chance(0.6):
        b.lathe(3, [(tail * 0.85, 0.04), (tail * 0.55, 0.145)], sides)
