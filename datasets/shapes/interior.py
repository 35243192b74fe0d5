"""More of what rooms hold, at about its true size in metres: y up, and facing +z."""

import numpy as np

from .furniture import CORNERS
from .solids import Builder


def _legs(b: Builder, width: float, depth: float, height: float, radius: float) -> None:
    splay = b.between(0, 0.06) if b.chance(0.3) else 0.0
    for sx, sz in CORNERS:
        x = sx * width / 2
        z = sz * depth / 2
        b.rod(0, (x + sx * splay, 0, z + sz * splay), (x, height, z), radius)


def _curved_back(b: Builder, width: float, bottom: float, top: float, rear: float) -> None:
    """A shell that wraps round the sitter, leans back, and narrows towards its top."""
    wrap = b.between(0.0, 0.16)
    lean = b.between(0.02, 0.12)
    thickness = b.between(0.015, 0.07)
    across = np.linspace(-1, 1, 5)
    rings = []
    for share, narrowing in ((0, b.between(0.7, 1)), (0.5, 1), (0.85, b.between(0.85, 1)), (1, b.between(0.6, 1))):
        x = across * width / 2 * narrowing
        front = np.stack([x, np.full(5, bottom + share * (top - bottom)), rear + wrap * across**2 - lean * share], 1)
        rings.append(np.concatenate([front, front[::-1] - (0, 0, thickness)]))
    b.loft(0, rings)


def _arms(b: Builder, width: float, seat: float) -> None:
    height = seat + b.between(0.17, 0.24)
    for side in (-1, 1):
        b.box(0, (side * width / 2, height, 0), (b.between(0.03, 0.08), 0.03, b.between(0.25, 0.4)))
        b.rod(0, (side * (width / 2 - 0.03), seat, 0), (side * width / 2, height, 0), 0.02)


def light_chair(b: Builder) -> None:
    slab = b.between(0.015, 0.07)
    b.box(0, (0, 0.46 - slab, 0), (0.44, slab, 0.44))
    _legs(b, 0.39, 0.39, 0.44, b.between(0.01, 0.025))
    _curved_back(b, 0.44, b.between(0.44, 0.68), b.between(0.78, 0.95), -0.2)
    for side in (-1, 1):
        b.rod(0, (side * 0.18, 0.44, -0.2), (side * 0.18, 0.72, -0.2), 0.015)
    if b.chance(0.25):
        _arms(b, 0.5, 0.44)


def office_chair(b: Builder) -> None:
    for angle in b.between(0, 2) + np.arange(5) * 2 * np.pi / 5:
        b.rod(0, (0, 0.12, 0), (0.31 * np.cos(angle), 0.04, 0.31 * np.sin(angle)), 0.028)
    b.rod(0, (0, 0.1, 0), (0, 0.42, 0), 0.03, 6)
    b.lathe(0, [(0.2, 0.38), (0.29, 0.43), (0.28, 0.49), (0.2, 0.5)], 8)
    b.box(0, (0, 0.4, -0.25), (0.08, 0.3, 0.03))
    _curved_back(b, b.between(0.4, 0.52), b.between(0.48, 0.62), b.between(0.9, 1.2), -0.23)
    if b.chance(0.7):
        _arms(b, 0.58, 0.46)


def _upholstered(b: Builder, width: float, chaise: bool) -> None:
    lift = b.between(0, 0.18)
    seat = b.between(0.38, 0.48)
    arm = b.between(0.06, 0.24)
    b.box(0, (0, lift, 0), (width, seat - lift, 0.88), taper=0.97)
    b.box(0, (0, lift, -0.33), (width, b.between(0.72, 0.95) - lift, b.between(0.15, 0.3)), 0.94, (0, -0.06))
    _legs(b, width - 0.12, 0.75, lift + 0.01, 0.025)
    rest = b.between(0.52, 0.7)
    for side in (-1, 1) if b.chance(0.85) else ():
        b.box(0, (side * (width - arm) / 2, lift, 0), (arm, rest - lift, 0.9), taper=b.between(0.8, 1))
    for _ in range(b.pick(0, 0, 1, 2) * round(width)):  # cushions
        b.box(0, (b.between(-1, 1) * (width / 2 - 0.3), seat, -0.06), (0.45, 0.4, 0.18), 0.75, (0, -0.14))
    if chaise:
        b.box(0, (b.pick(-1, 1) * (width / 2 - 0.42), lift, 0.78), (0.84, seat - lift, 0.75))


def armchair(b: Builder) -> None:
    _upholstered(b, 0.85, chaise=False)


def couch(b: Builder) -> None:
    _upholstered(b, 2.0, chaise=False)


def corner_sofa(b: Builder) -> None:
    _upholstered(b, 2.6, chaise=True)


def desk(b: Builder) -> None:
    under = 0.75 - b.between(0.018, 0.05)
    b.box(0, (0, under, 0), (1.4, 0.75 - under, 0.7))
    style = b.pick(0, 0, 0, 1, 2)
    if style == 0:
        inset = b.between(0.05, 0.2)
        _legs(b, 1.4 - inset, 0.7 - inset, under, b.between(0.015, 0.045))
    for side in (-1, 1):
        if style == 1:  # panels
            b.box(0, (side * 0.68, 0, 0), (0.03, under, 0.66))
        elif style == 2:  # a column on a foot
            b.box(0, (side * 0.55, 0, 0), (0.07, under, 0.07))
            b.box(0, (side * 0.55, 0, 0), (0.07, 0.03, 0.64))
    if b.chance(0.3):
        apron = b.between(0.05, 0.14)
        b.box(0, (0, under - apron, 0), (1.28, apron, 0.6))
    if style == 1 and b.chance(0.5):  # drawers
        b.box(0, (b.pick(-1, 1) * 0.48, 0.05, 0), (0.4, under - 0.05, 0.64))


def round_table(b: Builder) -> None:
    b.lathe(0, [(0.5, 0.75 - b.between(0.02, 0.06)), (0.5, 0.75)], b.pick(16, 16, 8))
    if b.chance(0.5):
        _legs(b, 0.55, 0.55, 0.72, b.between(0.015, 0.04))
    else:
        stem = b.between(0.025, 0.12)
        b.lathe(0, [(b.between(0.15, 0.3), 0), (stem, 0.04), (stem, 0.72)], 8)


def made_bed(b: Builder) -> None:
    lift = b.between(0, 0.25)
    top = b.between(0.45, 0.65)
    b.box(0, (0, lift, 0), (1.5, top - lift - 0.08, 2.0))
    b.box(0, (0, top - 0.08, 0), (1.5, 0.08, 2.0), taper=0.93)
    _legs(b, 1.4, 1.9, lift + 0.01, 0.03)
    b.box(0, (0, 0, -1.02), (1.54, b.between(0.7, 1.2), 0.06))
    for x in (-0.37, 0.37):
        b.box(0, (x, top, -0.75), (0.65, b.between(0.08, 0.28), 0.42), taper=0.7)
    for _ in range(b.pick(0, 2, 4)):  # folds of a duvet
        fold = (b.between(0.4, 0.9), b.between(0.04, 0.12), b.between(0.4, 0.9))
        b.box(0, (b.between(-0.3, 0.3), top - 0.01, b.between(-0.2, 0.5)), fold, taper=0.5)


def cupboard(b: Builder) -> None:
    plinth = b.between(0.02, 0.12)
    b.box(0, (0, plinth, 0), (1, 1 - plinth, 0.5))
    if b.chance(0.6):
        b.box(0, (0, 0, -0.02), (0.98, plinth, 0.44))
    else:
        _legs(b, 0.9, 0.4, plinth, 0.02)
    for x in (-0.06, 0.06):
        b.box(0, (x, 0.5, 0.26), (0.02, 0.12, 0.02))


def filled_shelves(b: Builder) -> None:
    levels = np.linspace(0.04, 1.78, b.pick(3, 4, 5, 6, 7))
    is_boxed = b.chance(0.7)
    for x in np.linspace(-0.49, 0.49, b.pick(2, 2, 3, 4)):
        b.box(0, (x, 0, 0), (0.02, 1.8, 0.32 if is_boxed else 0.04))
    if is_boxed and b.chance(0.6):
        b.box(0, (0, 0, -0.155), (1, 1.8, 0.01))
    fullness = b.between(0.1, 0.9)
    for level in levels:
        b.box(0, (0, level, 0), (1, 0.025, 0.32))
        for x in (-0.36, -0.12, 0.12, 0.36) if level < levels[-1] else ():
            if b.chance(fullness):
                height = (levels[1] - levels[0]) * b.between(0.3, 0.85)
                b.box(0, (x, level, b.between(-0.04, 0.03)), (b.between(0.08, 0.24), height, b.between(0.14, 0.25)))


def block(b: Builder) -> None:
    b.box(0, (0, 0, 0), (1, 1, 1))


def screen(b: Builder) -> None:
    lift = b.between(0.04, 0.16)
    b.box(0, (0, 0, 0), (b.between(0.18, 0.3), 0.012, 0.2))
    b.box(0, (0, 0, -0.04), (b.between(0.04, 0.1), lift + 0.15, 0.03))
    b.box(0, (0, lift, 0), (0.6, 0.36, b.between(0.02, 0.06)), lean=(0, -b.between(0, 0.04)))


def appliance(b: Builder) -> None:
    b.box(0, (0, 0.02, 0), (0.6, 0.98, 0.58))
    seam = b.between(0.3, 0.85)
    b.box(0, (0, 0.06, 0.3), (0.59, seam - 0.07, 0.04))
    b.box(0, (0, seam, 0.3), (0.59, 1 - seam, 0.04))
    b.box(0, (0, seam - 0.06, 0.34), (0.45, 0.02, 0.04))


def floor_lamp(b: Builder) -> None:
    b.lathe(0, [(0.14, 0), (0.14, 0.02), (0.012, 0.04), (0.012, 1.3)], 6)
    b.lathe(0, [(b.between(0.1, 0.22), b.between(1.15, 1.4)), (b.between(0.08, 0.2), 1.55)], 10)


def pendant(b: Builder) -> None:
    b.lathe(0, [(0.2, 0), (b.between(0.04, 0.2), b.between(0.1, 0.3)), (0.008, 0.31), (0.008, 0.6)], 10)


def potted_plant(b: Builder) -> None:
    rim = b.between(0.15, 0.35)
    b.lathe(0, [(b.between(0.09, 0.14), 0), (0.16, rim)], 8)
    b.rod(0, (0, rim, 0), (0, 0.8, 0), 0.015)
    for _ in range(b.pick(15, 30, 50)):
        start = np.array([0, b.between(rim, 0.85), 0]) + b.rng.normal(0, 0.07, 3)
        end = start + b.rng.normal(0, 0.14, 3) + (0, 0.1, 0)
        b.rod(0, start.tolist(), end.tolist(), b.between(0.02, 0.06), 3, taper=0)


def toilet(b: Builder) -> None:
    b.lathe(0, [(0.15, 0), (0.14, 0.2), (0.22, 0.36), (0.22, 0.43)], 10, (0, 0, 0.1))
    b.box(0, (0, 0.1, -0.15), (0.26, 0.3, 0.3))
    b.box(0, (0, 0.4, -0.23), (0.42, 0.38, 0.18))


def _hollow(b: Builder, foot: float) -> None:
    """An open tub, one unit each way, whose underside is `foot` times as wide as its rim."""
    profile = [(0.7 * foot, 0), (0.7, 1), (0.6, 1), (0.45 * foot, 0.15), (0, 0.15)]
    b.lathe(0, profile, 4)


def basin(b: Builder) -> None:
    _hollow(b, b.between(0.6, 1))
    b.rod(0, (0, 1, -0.45), (0, 1.6, -0.3), 0.04)


def bathtub(b: Builder) -> None:
    _hollow(b, b.between(0.8, 1))


def bin_or_bag(b: Builder) -> None:
    if b.chance(0.4):
        _hollow(b, b.between(0.75, 1))
    else:
        b.lathe(0, [(b.between(0.3, 0.5), 0), (0.5, b.between(0.2, 0.7)), (b.between(0.15, 0.5), 1)], b.pick(4, 6, 10))
