"""Vessels, turned from profiles. Each is about one unit long; part numbers follow `catalogue.py`."""

from .solids import Builder


def bottle(b: Builder) -> None:
    radius = b.between(0.14, 0.27)
    neck = b.between(0.05, 0.08)
    shoulder = b.between(0.4, 0.65)
    sides = b.pick(5, 6, 8)
    body = [(radius * 0.75, 0), (radius, b.between(0.06, 0.2))] if b.chance(0.4) else [(radius, 0)]
    profile = [*body, (radius, shoulder), (neck, shoulder + b.between(0.08, 0.2)), (neck, 0.94)]
    b.lathe([0] * (len(profile) - 2) + [1], profile, sides)
    b.lathe(2, [(neck + 0.03, b.between(0.88, 0.92)), (neck + 0.03, 1)], sides)


def mug(b: Builder) -> None:
    radius = b.between(0.28, 0.38)
    height = b.between(0.55, 0.95)
    wall = b.between(0.05, 0.07)
    bottom = radius * (b.between(0.75, 0.9) if b.chance(0.4) else 1)
    sides = b.pick(6, 8, 10)
    b.lathe(0, [(bottom, 0), (radius, height), (radius - wall, height), (bottom - wall, 0.08)], sides)
    low = height * b.between(0.15, 0.3)
    high = height * b.between(0.78, 0.9)
    reach = radius + b.between(0.18, 0.27)
    facing = 0.866 if sides == 6 else 0.93  # a flat side lies nearer to the axis than the corners do
    x0, x1 = ((bottom + (radius - bottom) * y / height - wall / 2) * facing for y in (low, high))
    outer = [(x0, low), (reach, low + b.between(0, 0.08)), (reach, high), (x1, high)]
    inner = [(x1, high - 0.07), (reach - 0.07, high - 0.07), (reach - 0.07, outer[1][1] + 0.06), (x0, low + 0.07)]
    b.extrude(1, outer + inner, 2, -0.04, 0.04)


def bowl(b: Builder) -> None:
    height = b.between(0.25, 0.55)
    bottom = b.between(0.17, 0.3)
    foot = b.between(0.04, 0.09)
    sides = b.pick(6, 8, 10)
    belly = [(b.between(0.42, 0.48), foot + (height - foot) * 0.5)] if b.chance(0.6) else []
    outside = [(bottom, foot), *belly, (0.5, height)]
    inside = [(0.44, height), *[(radius - 0.055, y + 0.02) for radius, y in belly], (bottom - 0.03, foot + 0.055)]
    profile = [(bottom * b.between(0.9, 1.15), 0), *outside, *inside]
    b.lathe([1] + [0] * (len(profile) - 2), profile, sides)


def goblet(b: Builder) -> None:
    radius = b.between(0.17, 0.34)
    stem = b.between(0.035, 0.06)
    cup = b.between(0.35, 0.55)
    profile = [(b.between(0.16, 0.25), 0), (stem, b.between(0.07, 0.14)), (stem, cup)]
    if b.chance(0.7):
        belly, rim = cup + b.between(0.12, 0.22), radius * b.between(0.8, 1.1)
        profile += [(radius, belly), (rim, 1), (rim - 0.045, 1), (radius - 0.05, belly + 0.02)]
    else:
        profile += [(radius + 0.08, 1), (radius + 0.025, 1), (0, cup + 0.1)]
    b.lathe([2, 1] + [0] * (len(profile) - 3), profile, b.pick(5, 6, 8))
