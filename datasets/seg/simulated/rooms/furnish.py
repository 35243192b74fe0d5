"""From an empty plan to a furnished room."""

import numpy as np

from tercet.models.geometry.triangles import Mesh, joined

from ..arrange import turn_about_z
from .catalogue import Catalogue, Piece, cuboid
from .groups import Group, Groups
from .plan import Opening, Plan, footprint

TRIES = 10  # places for each group
# For each kind of room: its share of all, the range of its sides, and its groups, of which most are tried.
ROOMS = {
    "living room": (0.27, (3.2, 6.0), "lounge television dining storage armchair desks storage armchair"),
    "office": (0.23, (2.4, 5.5), "desks desks storage desks dining storage chair"),
    "bedroom": (0.17, (2.8, 4.8), "bed storage desks storage chair television"),
    "kitchen": (0.15, (2.6, 5.0), "kitchen dining kitchen storage stool"),
    "meeting room": (0.12, (3.4, 5.8), "meeting storage chair lounge chair"),
    "bathroom": (0.06, (1.9, 3.2), "bathtub toilet washstand cooker nightstand"),
}
EXTRAS = ("odd_one", "odd_one", "odd_one", "other", "other", "plant", "floor lamp", "side table", "office chair")
# The chance that a group stands free, and not against a wall.
FREE = {"dining": 0.7, "meeting": 1.0, "desks": 0.25, "lounge": 0.3, "armchair": 0.6, "chair": 0.5, "office chair": 0.8}
FREE |= {"stool": 0.7, "other": 0.3, "odd_one": 0.25}


def furnish(catalogue: Catalogue, rng: np.random.Generator) -> tuple[Plan, list[Piece]]:
    shares, sides, contents = zip(*ROOMS.values(), strict=True)
    number = rng.choice(len(ROOMS), p=shares)
    shortest, longest = sides[number]
    plan = Plan(rng.uniform(shortest, longest, 2), rng)
    groups = Groups(catalogue, rng)

    pieces = [piece for _ in range(rng.integers(1, 3)) for piece in _door(plan, rng)]
    if rng.random() < 0.15:
        pieces += _fitted_shelves(plan, groups.draw("shelf"), rng)
    names = [name for place, name in enumerate(contents[number].split()) if not place or rng.random() < 0.75]
    for name in [*names, *map(str, rng.choice(EXTRAS, rng.integers(1, 7)))]:
        group = groups.named(name)
        is_free = rng.random() < FREE.get(name, 0.0)
        pieces += _stand_free(plan, group, rng) if is_free else _stand_at_wall(plan, group, rng)

    for _ in range(rng.integers(0, 4)):
        pieces += _window(plan, rng)
    for _ in range(rng.poisson(2.5)):
        pieces += _stand_at_wall(plan, [_hanging(groups, rng)], rng)
    if rng.random() < 0.4:
        lamp = groups.draw("pendant")
        x, y = rng.uniform(0.3, 0.7, 2) * plan.size
        pieces.append(lamp.moved(x, y, plan.height - lamp.size[2]))
    return plan, plan.shell(rng) + pieces


def _put(plan: Plan, group: Group, footprints: list[np.ndarray], place: np.ndarray, heading: float) -> Group:
    """Nothing, if there is no room for it there."""
    turn = turn_about_z(heading)[:2, :2]
    if not plan.claim(group, [places @ turn + place for places in footprints]):
        return []
    return [piece.moved(place[0], place[1], heading=heading) for piece in group]


def _stand_free(plan: Plan, group: Group, rng: np.random.Generator) -> Group:
    footprints = [footprint(piece) for piece in group]
    for _ in range(2 * TRIES):
        heading = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.03 if len(group) > 1 and rng.random() < 0.8 else 0.6)
        if placed := _put(plan, group, footprints, rng.uniform(0.12, 0.88, 2) * plan.size, heading):
            return placed
    return []


def _stand_at_wall(plan: Plan, group: Group, rng: np.random.Generator) -> Group:
    vertices = np.concatenate([piece.mesh.vertices for piece in group])
    low = vertices.min(0)
    high = vertices.max(0)
    footprints = [footprint(piece) for piece in group]
    is_hung = low[2] > 0.01
    for _ in range(TRIES):
        if (spot := plan.draw_wall(high[0] - low[0], rng)) is None:
            break
        wall, start = spot
        if is_hung and not wall.is_blank(start, start + high[0] - low[0]):
            continue
        gap = 0.005 if is_hung or rng.random() < 0.6 else rng.uniform(0.01, 0.2)
        place = np.array([start - low[0], -high[1] - gap]) @ turn_about_z(wall.heading)[:2, :2] + wall.origin
        if placed := _put(plan, group, footprints, place, wall.heading):
            return placed
    return []


def _cut(plan: Plan, opening: Opening, clearance: float, inside: Group, rng: np.random.Generator) -> Group:
    """Lets `opening`, which starts at 0, into some wall with `clearance` free before it. `inside` goes with it."""
    width = opening.end
    space = cuboid(None, width, clearance, opening.top - opening.bottom).moved(
        width / 2, -clearance / 2, opening.bottom
    )
    for _ in range(TRIES):
        if (spot := plan.draw_wall(width + 0.1, rng)) is None:
            break
        wall, start = spot
        start += 0.05
        place = wall.origin + start * turn_about_z(wall.heading)[0, :2]
        if wall.is_blank(start, start + width) and _put(plan, [space], [footprint(space)], place, wall.heading):
            wall.openings.append(opening._replace(start=start, end=start + width))
            return wall.holding([piece.moved(start) for piece in inside])
    return []


def _door(plan: Plan, rng: np.random.Generator) -> Group:
    width = rng.uniform(0.75, 1.0)
    height = rng.uniform(1.95, 2.15)
    if rng.random() < 0.6:  # shut, in its frame
        posts = [cuboid("wall", 0.07, 0.04, height).moved(x) for x in (-0.035, width + 0.035)]
        return _cut(plan, Opening(0, width, 0, height, rng.uniform(0.02, 0.14), "door"), 0.6, posts, rng)
    leaf = cuboid("door", width, 0.04, height).moved(width / 2).moved(heading=-rng.uniform(1.0, 1.7))
    passage = Opening(0, width * rng.choice([1, 1, 1.8]), 0, height, rng.uniform(0.3, 1.4), "wall")
    return _cut(plan, passage, width, [leaf] * (rng.random() < 0.5), rng)


def _fitted_shelves(plan: Plan, shelves: Piece, rng: np.random.Generator) -> Group:
    width, depth, height = shelves.size * (rng.uniform(1, 2), 1, 1)
    inside = shelves.sized((width, depth, height)).moved(width / 2, depth / 2)
    return _cut(plan, Opening(0, width, 0, height, depth + 0.01, "wall"), 0.5, [inside], rng)


def _window(plan: Plan, rng: np.random.Generator) -> Group:
    width = rng.uniform(0.7, 2.8)
    sill = rng.uniform(0.7, 1.15) if rng.random() < 0.8 else 0.1
    top = min(sill + rng.uniform(1.0, 2.0), plan.height - 0.1)
    depth = rng.uniform(0.04, 0.3)
    is_clear = rng.random() < 0.35
    bars = [
        cuboid(None, 0.07, 0.06, top - sill).moved(x, depth - 0.03, sill).mesh
        for x in np.linspace(0.035, width - 0.035, rng.integers(2, 5))
    ]
    if not is_clear:
        bars.append(cuboid(None, width, 0.01, top - sill).moved(width / 2, depth, sill).mesh)
    inside = [Piece(joined(bars), "window")]
    if rng.random() < 0.3:
        inside.append(_curtain(width * rng.uniform(0.2, 1), rng.choice([0.05, sill]), top + 0.05, rng))
    if sill > 0.5 and rng.random() < 0.35:  # a radiator, or a ledge
        inside.append(cuboid("wall", width, rng.uniform(0.06, 0.2), sill - 0.2).moved(width / 2, -0.04, 0.12))
    return _cut(plan, Opening(0, width, sill, top, depth, None), 0.15, inside, rng)


def _curtain(width: float, bottom: float, top: float, rng: np.random.Generator) -> Piece:
    x = np.linspace(0, width, int(width / 0.07) + 2)
    y = -0.08 + rng.uniform(0, 0.05, len(x)) * (-1) ** np.arange(len(x))
    vertices = np.concatenate([np.stack([x, y, np.full(len(x), z)], 1) for z in (bottom, top)])
    first = np.arange(len(x) - 1)[:, None]
    return Piece(Mesh(vertices, np.vstack([first + (0, 1, len(x)), first + (1, len(x) + 1, len(x))])), "wall")


def _hanging(groups: Groups, rng: np.random.Generator) -> Piece:
    """A picture, a screen, a cupboard or shelves, at its height on a wall."""
    height = rng.uniform(0.9, 1.5)
    kind = rng.choice(["picture", "screen", "cabinet", "shelf"], p=[0.55, 0.2, 0.1, 0.15])
    if kind == "picture":
        return cuboid("wall", rng.uniform(0.3, 1.4), rng.uniform(0.01, 0.04), rng.uniform(0.3, 0.9)).moved(z=height)
    if kind == "screen":
        return groups.draw("wall screen").moved(z=height - 0.1)
    piece = groups.draw("shelf" if kind == "shelf" else "dresser")
    return piece.sized((piece.size[0], rng.uniform(0.22, 0.36), rng.uniform(0.45, 0.9))).moved(z=height)
