"""Furniture as people put it together. A group's front is towards -y, and its back may go against a wall."""

from collections.abc import Callable

import numpy as np

from tercet.models.geometry.triangles import joined

from ..arrange import Heights
from .catalogue import Catalogue, Piece, cuboid

Group = list[Piece]
WORKTOP = 0.9  # its height
TOP_CELL = 0.04  # of the map of heights by which things are put on a piece
DEEPEST_DROP = 0.3  # under a piece's highest point: what would lie lower has missed its top


class Groups:
    def __init__(self, catalogue: Catalogue, rng: np.random.Generator) -> None:
        self.catalogue = catalogue
        self.rng = rng
        self.untidiness = rng.uniform(0, 1)  # of the whole room

    def draw(self, *roles: str) -> Piece:
        return self.catalogue.draw(roles[self.rng.integers(len(roles))], self.rng)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def on_top(self, holder: Piece, roles: dict[str, float], clutter: float) -> Group:
        """`holder`, with each role by its chance, and with a mean of `clutter` small things in an average room."""
        rng = self.rng
        things = [self.draw(role) for role, chance in roles.items() if self.chance(chance)]
        things += [self.catalogue.draw_clutter(rng) for _ in range(rng.poisson(2 * self.untidiness * clutter))]
        size = holder.size
        tops = Heights(size[:2].max() / 2 + TOP_CELL, 36 * TOP_CELL)
        tops.add(*holder.mesh)
        group = [holder]
        for thing in things:
            if (thing.size[:2] > 1.2 * size[:2]).any():
                continue
            x, y = rng.uniform(-1, 1, 2) * (size - thing.size)[:2].clip(0) / 2
            if thing.kind == "screen":
                thing = thing.moved(x, abs(y), heading=rng.normal(0, 0.2))
            else:
                thing = thing.moved(x, y, heading=rng.uniform(0, 2 * np.pi))
            height = tops.lift(np.vstack([thing.mesh.vertices, (x, y, 0)]))
            if abs(height - size[2]) < DEEPEST_DROP:
                group.append(thing.moved(z=float(height)))
                tops.add(*group[-1].mesh)
        return group

    def seat_at(self, chair: Piece, along: float, edge: float, side: float) -> Piece:
        """At the edge of a table about the origin, facing it. `side` is 0 at its front, and turns by radians."""
        rng = self.rng
        pushed_in = rng.uniform(0.05, 0.38) if self.chance(0.7) else rng.uniform(-0.4, 0.05)
        swivel = rng.normal(0, 0.08 if pushed_in > 0.15 else 0.7)
        placed = chair.moved(along, -edge - chair.size[1] / 2 + pushed_in, heading=np.pi + swivel)
        return placed.moved(heading=side)

    def dining(self, tables: tuple[str, ...] = ("dining table", "dining table", "round table")) -> Group:
        table = self.draw(*tables)
        chair = self.draw("office chair", "chair") if "long table" in tables else self.draw(*["chair"] * 6, "stool")
        group = self.on_top(table, {"small plant": 0.1, "table lamp": 0.05}, 2)
        width, depth, _ = table.size
        pitch = chair.size[0] + self.rng.uniform(0.08, 0.35)
        for side in range(4):
            length, edge = (depth, width / 2) if side % 2 else (width, depth / 2)
            count = 1 if side % 2 else max(int(length / pitch), 1)
            if self.chance((0.95, 0.45, 0.7, 0.45)[side]):
                for place in (np.arange(count) - (count - 1) / 2) * pitch:
                    group += [self.seat_at(chair, place, edge, side * np.pi / 2)] * self.chance(0.9)
        return group

    def meeting(self) -> Group:
        return self.dining(("long table",))

    def desks(self) -> Group:
        desk = self.draw("desk")
        chair = self.draw("office chair", "office chair", "chair", "armchair")
        width, depth, height = desk.size
        group = []
        for number in range(self.rng.choice([1, 1, 1, 2])):
            own = self.on_top(desk, {"monitor": 0.7, "table lamp": 0.3, "small plant": 0.1, "microwave": 0.05}, 4)
            if self.chance(0.8):
                own.append(self.seat_at(chair, self.rng.uniform(-0.2, 0.2) * width, depth / 2, 0))
            if self.chance(0.25):
                under = self.draw("nightstand", "other")
                own.append(under.moved(self.rng.choice([-1, 1]) * (width - under.size[0] - 0.15) / 2))
            if self.chance(0.12):  # a partition
                own.append(cuboid("other", width, 0.04, height + self.rng.uniform(0.3, 0.8)).moved(y=depth / 2 + 0.03))
            shift = number * (width + self.rng.uniform(0.03, 0.2))
            group += [piece.moved(shift) for piece in own]
        return group

    def lounge(self) -> Group:
        sofa = self.draw("sofa", "sofa", "sofa", "corner sofa")
        group = [sofa, *self.beside(sofa, ("side table", "side table", "floor lamp", "plant"), 0.35)]
        if self.chance(0.65):
            table = self.draw("coffee table", "coffee table", "side table")
            ahead = -(sofa.size[1] + table.size[1]) / 2 - self.rng.uniform(0.1, 0.5)
            across = self.rng.normal(0, 0.2)
            group += [piece.moved(across, ahead) for piece in self.on_top(table, {"small plant": 0.1}, 1.5)]
            if self.chance(0.3):
                seat = self.draw("armchair").moved(heading=-np.pi / 2 + self.rng.normal(0, 0.3))
                group.append(seat.moved(across + table.size[0] / 2 + 0.75, ahead - 0.2))
        return group

    def bed(self) -> Group:
        bed = self.draw("bed")
        if self.chance(0.3):  # its long side is at the wall
            return [bed.moved(heading=np.pi / 2)]
        return [bed, *self.beside(bed, ("nightstand", "side table"), 0.6)]

    def beside(self, main: Piece, roles: tuple[str, ...], chance: float) -> Group:
        """On either side of `main`, in line with its back."""
        group = []
        for side in (-1, 1):
            if self.chance(chance):
                piece = self.draw(*roles)
                x = side * ((main.size[0] + piece.size[0]) / 2 + self.rng.uniform(0.02, 0.2))
                own = self.on_top(piece, {"table lamp": 0.55}, 0.7) if piece.kind in ("table", "cabinet") else [piece]
                group += [one.moved(x, (main.size[1] - piece.size[1]) / 2) for one in own]
        return group

    def television(self) -> Group:
        stand = self.draw("low cabinet", "low cabinet", "low cabinet", "coffee table")
        if self.chance(0.65):
            return self.on_top(stand, {"television": 1.0}, 1)
        screen = self.draw("wall screen")
        hung = screen.moved(y=(stand.size[1] - screen.size[1]) / 2, z=self.rng.uniform(0.8, 1.2))
        return [*self.on_top(stand, {}, 1), hung]

    def storage(self) -> Group:
        """A row. Like pieces leave a gap, or no scan could tell them apart."""
        group: Group = []
        start = 0.0
        piece = self.draw("dresser", "wardrobe", "shelf", "shelf", "low cabinet")
        for _ in range(self.rng.choice([1, 1, 2, 3])):
            width, depth, height = piece.size
            own = self.on_top(piece, {"table lamp": 0.15, "small plant": 0.15}, 1.5) if height < 1.5 else [piece]
            group += [one.moved(start + width / 2, -depth / 2) for one in own]
            start += width + self.rng.uniform(0, 0.08)
            if self.chance(0.3):
                start += 0.08
            else:
                piece = self.draw("dresser", "wardrobe", "shelf")
        return group

    def kitchen(self) -> Group:
        """Fitted cupboards without a gap between them are one cabinet, and their worktop is a table."""
        rng = self.rng
        length = rng.uniform(1.2, 3.2)
        base = joined([cuboid(None, length, 0.58, 0.76).moved(z=0.1).mesh, cuboid(None, length, 0.46, 0.1).mesh])
        worktop = cuboid("table", length, 0.64, 0.04)
        tops = self.on_top(worktop, {"microwave": 0.4}, 4)
        group = [Piece(base, "cabinet"), *(piece.moved(y=-0.03, z=WORKTOP - 0.04) for piece in tops)]
        if self.chance(0.6):
            group = self._with_sink(group, length)
        if self.chance(0.75):
            upper = cuboid("cabinet", length * rng.uniform(0.5, 1), 0.35, rng.uniform(0.55, 0.9))
            group.append(upper.moved(rng.uniform(-1, 1) * (length - upper.size[0]) / 2, 0.115, rng.uniform(1.35, 1.5)))
        for side, role in zip(rng.permutation([-1, 1]), ("fridge", "cooker"), strict=True):
            if self.chance(0.65):
                width, depth, _ = (piece := self.draw(role)).size
                group.append(piece.moved(side * ((length + width) / 2 + 0.02), 0.29 - depth / 2))
        return group

    def _with_sink(self, group: Group, length: float) -> Group:
        """Lets a basin into the base and the worktop, the first two of `group`."""
        basin = self.draw("basin")
        basin = basin.sized((basin.size[0], 0.46, 0.3))
        middle = self.rng.uniform(-1, 1) * (length - basin.size[0] - 0.1) / 2
        left = middle - basin.size[0] / 2
        right = middle + basin.size[0] / 2
        strips = [
            cuboid(None, left + length / 2, 0.64, 0.04).moved((left - length / 2) / 2, -0.03),
            cuboid(None, length / 2 - right, 0.64, 0.04).moved((right + length / 2) / 2, -0.03),
            *(cuboid(None, right - left, 0.09, 0.04).moved(middle, y) for y in (-0.305, 0.245)),
        ]
        worktop = Piece(joined([strip.mesh for strip in strips]), "table").moved(z=WORKTOP - 0.04)
        front = cuboid(None, length, 0.02, 0.76).moved(y=-0.28, z=0.1)
        ends = [cuboid(None, 0.02, 0.58, 0.86).moved(side * (length / 2 - 0.01)) for side in (-1, 1)]
        base = joined([piece.mesh for piece in (front, *ends, cuboid(None, length, 0.46, 0.1))])
        return [Piece(base, "cabinet"), worktop, basin.moved(middle, -0.03, WORKTOP - 0.19), *group[2:]]

    def washstand(self) -> Group:
        basin = self.draw("basin")
        width, depth, _ = basin.size
        if self.chance(0.5):
            return [cuboid("cabinet", width, depth, 0.68), basin.moved(z=0.68)]
        return [Piece(joined([basin.moved(z=0.68).mesh, cuboid(None, 0.18, 0.18, 0.68).mesh]), "sink")]

    def odd_one(self) -> Group:
        return [self.catalogue.draw_any(self.rng)]

    def named(self, name: str) -> Group:
        """By the name of a method, or of a role that stands alone."""
        method: Callable[[], Group] | None = getattr(self, name, None)
        if method is not None:
            return method()
        piece = self.draw(name)
        return self.on_top(piece, {"table lamp": 0.4}, 1) if piece.kind == "table" else [piece]
