"""Furniture. Each function models one piece about one unit long; part numbers follow `catalogue.py`."""

import numpy as np

from .solids import Builder

CORNERS = ((1, 1), (-1, 1), (-1, -1), (1, -1))


def four_legs(b: Builder, part: int, width: float, depth: float, height: float, thickness: float) -> None:
    """Legs whose tops lie inside a width x depth rectangle: straight, tapered or splayed."""
    foot = max(0.038, thickness * b.between(0.6, 0.8)) if b.chance(0.4) else thickness
    splay = b.between(0.02, 0.06) if b.chance(0.3) else 0.0
    for sx, sz in CORNERS:
        x, z = sx * (width - thickness) / 2, sz * (depth - thickness) / 2
        base = (x + sx * splay, 0, z + sz * splay)
        b.box(part, base, (foot, height, foot), thickness / foot, (-sx * splay, -sz * splay))


def chair(b: Builder) -> None:
    width, depth, height, slab = (
        b.between(0.42, 0.6),
        b.between(0.42, 0.55),
        b.between(0.36, 0.46),
        b.between(0.06, 0.1),
    )
    top, lean = height + slab, -b.between(0.03, 0.1) if b.chance(0.6) else 0.0
    b.box(0, (0, height, 0), (width, slab, depth))
    if b.chance(0.8):
        four_legs(b, 1, width - 0.05, depth - 0.05, height + 0.02, b.between(0.045, 0.07))
    else:
        b.lathe(1, [(b.between(0.2, 0.27), 0), (0.04, b.between(0.06, 0.12)), (0.04, height + 0.02)], b.pick(4, 5, 6))
    rear = -depth / 2 + 0.05
    if b.chance(0.5):
        b.box(2, (0, top - 0.02, rear), (width - 0.04, 1 - top, b.between(0.04, 0.06)), lean=(0, lean))
    else:
        rail = b.between(0.1, 0.25)
        for x in np.linspace(-1, 1, b.pick(2, 2, 3, 4)) * (width / 2 - 0.05):
            b.box(2, (x, top - 0.02, rear), (0.045, 1.04 - top - rail, 0.04), lean=(0, lean))
        b.box(2, (0, 1 - rail, rear + lean), (width, rail, 0.075))
    if b.chance(0.3):
        high, front = top + b.between(0.14, 0.2), depth / 2 - 0.06
        outline = [(top - 0.02, front), (high, front), (high, rear - 0.03), (high - 0.05, rear - 0.03)]
        outline += [(high - 0.05, front - 0.05), (top - 0.02, front - 0.05)]
        for side in (-1, 1):
            b.extrude(3, outline, 0, side * (width / 2 - 0.04), side * (width / 2 + 0.02))


def table(b: Builder) -> None:
    depth, height, slab, style = b.between(0.5, 0.95), b.between(0.35, 0.68), b.between(0.045, 0.08), b.pick(0, 0, 1, 2)
    if style == 1:  # round, on a pedestal
        b.lathe(0, [(0.5, height), (0.5, height + slab)], b.pick(6, 8, 10))
        stem = b.between(0.05, 0.09)
        b.lathe(1, [(b.between(0.2, 0.32), 0), (stem, b.between(0.06, 0.15)), (stem, height + 0.02)], b.pick(4, 6))
        return
    b.box(0, (0, height, 0), (1, slab, depth))
    inset, thickness = b.between(0.05, 0.2), b.between(0.05, 0.09)
    if style == 0:
        four_legs(b, 1, 1 - inset, depth - inset, height + 0.02, thickness)
    else:  # two panels
        for side in (-1, 1):
            b.box(1, (side * (1 - inset - thickness) / 2, 0, 0), (thickness, height + 0.02, depth - inset))
    if b.chance(0.35):
        size = (1 - inset - thickness * 0.6, 0.04, depth - inset - thickness * 0.6)
        b.box(2, (0, height * b.between(0.25, 0.6), 0), size)


def stool(b: Builder) -> None:
    radius, slab, legs = b.between(0.25, 0.42), b.between(0.07, 0.14), b.pick(3, 3, 4)
    b.lathe(0, [(radius, 1 - slab), (radius * (0.88 if b.chance(0.4) else 1), 1)], b.pick(6, 8))
    angles = (np.arange(legs) + 0.5) * 2 * np.pi / legs
    spokes = np.stack([np.sin(angles), np.zeros(legs), np.cos(angles)], axis=1)
    feet, tops = spokes * radius * b.between(0.85, 1.15), spokes * radius * 0.55 + (0, 1.025 - slab, 0)
    thickness = b.between(0.06, 0.085)
    for foot, top in zip(feet, tops, strict=True):
        b.box(1, foot, (thickness, top[1], thickness), lean=(top - foot)[[0, 2]])
    if b.chance(0.5):
        share = b.between(0.25, 0.45)
        joints = feet + (tops - feet) * share
        b.extrude(2, joints[:, [0, 2]].tolist(), 1, joints[0, 1], joints[0, 1] + 0.045)


def sofa(b: Builder) -> None:
    depth, arm, lift = b.between(0.38, 0.5), b.between(0.07, 0.13), b.between(0.04, 0.08) if b.chance(0.5) else 0.0
    seat, back = lift + b.between(0.14, 0.19), lift + b.between(0.36, 0.46)
    b.box(0, (0, lift + 0.02, 0), (1.04 - 2 * arm, seat - lift - 0.02, depth - 0.04))
    rear, thick = -depth / 2 - 0.02, b.between(0.1, 0.14)
    outline = [(lift + 0.04, rear), (back, rear), (back, rear + thick * 0.7), (lift + 0.04, rear + thick * 1.2)]
    b.extrude(1, outline, 0, -0.46 + arm / 4, 0.46 - arm / 4)
    rest = seat + b.between(0.08, 0.13)
    for side in (-1, 1):
        b.box(2, (side * (1 - arm) / 2, lift, 0), (arm, rest - lift, depth))
    cushions = b.pick(0, 2, 3)
    for index in range(cushions):
        pitch = (1 - 2 * arm) / cushions
        b.box(0, ((index + 0.5) * pitch + arm - 0.5, seat - 0.015, 0.045), (pitch - 0.03, 0.06, depth - 0.09))
    if lift:
        for sx, sz in CORNERS:
            b.box(3, (sx * (1 - arm) / 2, 0, sz * (depth / 2 - 0.05)), (0.04, lift + 0.02, 0.04))


def bed(b: Builder) -> None:
    width, lift, frame = b.between(0.48, 0.85), b.between(0.03, 0.1), b.between(0.06, 0.1)
    top = lift + frame + b.between(0.05, 0.09)
    b.box(0, (0, lift, 0), (width, frame, 0.94))
    b.box(1, (0, lift + frame - 0.02, 0), (width - 0.05, top - lift - frame + 0.02, 0.86))
    half, head = width / 2 + 0.02, top + b.between(0.12, 0.28)
    crown = [(half * 0.5, head + 0.07), (-half * 0.5, head + 0.07)] if b.chance(0.4) else []
    b.extrude(0, [(-half, 0), (half, 0), (half, head), *crown, (-half, head)], 2, -0.5, -0.45)
    if b.chance(0.6):
        b.box(0, (0, 0, 0.475), (2 * half, top + b.between(-0.03, 0.08), 0.05))
    else:
        for side in (-1, 1):
            b.box(0, (side * (width / 2 - 0.05), 0, 0.42), (0.06, lift + 0.02, 0.06))
    for x in (-width / 4.4, width / 4.4) if width > 0.62 else (0,):
        b.box(2, (x, top - 0.015, -0.33), (width * (0.36 if x else 0.6), 0.06, 0.15), taper=0.8)


def bookshelf(b: Builder) -> None:
    width, depth, board, levels = b.between(0.45, 0.95), b.between(0.2, 0.32), b.between(0.04, 0.055), b.pick(3, 4, 5)
    for side in (-1, 1):
        b.box(0, (side * (width - board) / 2, 0, 0), (board, 1, depth))
    if b.chance(0.5):
        b.box(0, (0, 0.02, -depth / 2), (width - 0.04, 0.96, 0.04))
    heights = np.linspace(0.04, 0.96 - board, levels)
    for height in heights:
        b.box(1, (0, height, 0), (width - board, board, depth - 0.05))
    for height in heights[:-1]:
        if b.chance(0.4):
            size = (b.between(0.06, 0.2), (heights[1] - heights[0] - board) * b.between(0.6, 0.85), depth - 0.1)
            b.box(2, (b.between(-1, 1) * (width / 2 - 0.18), height + board - 0.015, 0), size)


def cabinet(b: Builder) -> None:
    width, height = (1, b.between(0.55, 0.95)) if b.chance(0.5) else (b.between(0.55, 0.9), 1)
    depth, lift = b.between(0.35, 0.5), b.between(0.06, 0.14) if b.chance(0.5) else 0.0
    b.box(0, (0, lift, 0), (width, height - lift, depth))
    rows, columns = (1, 2) if b.chance(0.4) else (b.pick(2, 3, 4), 1)
    tall, wide = (height - lift - 0.05) / rows, (width - 0.05) / columns
    for row in range(rows):
        for column in range(columns):
            x, y = (column - (columns - 1) / 2) * wide, lift + 0.04 + row * tall
            b.box(1, (x, y, depth / 2 + 0.005), (wide - 0.03, tall - 0.03, 0.045))
            size = (0.04, 0.14, 0.05) if columns > 1 else (0.16, 0.035, 0.05)
            b.box(2, (x * 0.3, y + (tall - 0.03 - size[1]) / 2, depth / 2 + 0.04), size)
    if lift:
        four_legs(b, 3, width - 0.08, depth - 0.08, lift + 0.02, 0.06)


def lamp(b: Builder) -> None:
    sides, shade, foot = b.pick(4, 6, 8), b.between(0.2, 0.45), b.between(0.13, 0.22)
    b.lathe(0, [(foot, 0), (foot * b.between(0.5, 1), b.between(0.05, 0.09))], sides)
    if b.chance(0.6):
        b.lathe(1, [(0.032, 0.02), (0.032, 1.03 - shade)], 4)
    else:
        b.lathe(
            1, [(0.05, 0.02), (b.between(0.09, 0.16), (1 - shade) * b.between(0.3, 0.6)), (0.04, 1.03 - shade)], sides
        )
    radius = b.between(0.17, 0.36)
    b.lathe(2, [(radius, 1 - shade), (radius * b.between(0.35, 0.9), 1)], sides)
