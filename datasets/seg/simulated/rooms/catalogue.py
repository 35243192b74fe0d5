"""The furniture that rooms draw on: a library's meshes at true size, and built-in pieces for every role."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tercet.datasets.shapes import furniture, interior
from tercet.datasets.shapes.household import make_thing
from tercet.datasets.shapes.solids import Builder
from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.triangles import Mesh

from ..arrange import turn_about_z

STUFF = ("wall", "floor", "ceiling")
THINGS = ["chair", "table", "sofa", "bed", "cabinet", "shelf", "door", "window", "toilet", "sink", "bathtub"]
THINGS += ["appliance", "screen", "lamp", "plant", "other"]
CLUTTER = "clutter"  # the folder of small things. They are of no class, unless they are large enough to be `other`
SMALLEST_OTHER = 0.3
LEEWAY = 1.25  # a mesh may play a role whose sizes it misses by this factor
Range = tuple[float, float]


class Role(NamedTuple):
    """What a piece is wanted for. Its class is `kind`."""

    kind: str
    width: Range
    depth: Range
    height: Range
    makers: tuple[Callable[[Builder], None], ...]


ROLES = {
    "chair": Role("chair", (0.4, 0.58), (0.42, 0.6), (0.75, 1.05), (interior.light_chair, furniture.chair)),
    "office chair": Role("chair", (0.55, 0.7), (0.55, 0.72), (0.85, 1.25), (interior.office_chair,)),
    "armchair": Role("chair", (0.62, 1.0), (0.62, 0.95), (0.68, 1.0), (interior.armchair, interior.light_chair)),
    "stool": Role("chair", (0.32, 0.45), (0.32, 0.45), (0.42, 0.8), (furniture.stool,)),
    "dining table": Role("table", (1.0, 2.0), (0.7, 1.05), (0.7, 0.78), (interior.desk, furniture.table)),
    "round table": Role("table", (0.75, 1.1), (0.75, 1.1), (0.7, 0.78), (interior.round_table, interior.desk)),
    "long table": Role("table", (1.8, 3.2), (0.9, 1.4), (0.7, 0.78), (interior.desk, interior.round_table)),
    "desk": Role("table", (1.0, 2.0), (0.55, 0.9), (0.68, 0.85), (interior.desk,)),
    "coffee table": Role("table", (0.7, 1.3), (0.45, 0.8), (0.33, 0.52), (interior.desk, furniture.table)),
    "side table": Role("table", (0.35, 0.65), (0.35, 0.6), (0.42, 0.7), (interior.round_table, furniture.table)),
    "sofa": Role("sofa", (1.4, 2.6), (0.78, 1.05), (0.68, 1.0), (interior.couch, interior.couch, furniture.sofa)),
    "corner sofa": Role("sofa", (2.1, 3.0), (1.4, 2.1), (0.68, 1.0), (interior.corner_sofa,)),
    "bed": Role("bed", (0.9, 1.9), (1.9, 2.25), (0.7, 1.2), (interior.made_bed, interior.made_bed, furniture.bed)),
    "nightstand": Role("cabinet", (0.35, 0.6), (0.33, 0.55), (0.42, 0.66), (interior.cupboard, furniture.cabinet)),
    "low cabinet": Role("cabinet", (0.9, 2.0), (0.35, 0.5), (0.38, 0.7), (interior.cupboard, furniture.cabinet)),
    "dresser": Role("cabinet", (0.45, 1.6), (0.38, 0.62), (0.7, 1.35), (interior.cupboard, furniture.cabinet)),
    "wardrobe": Role("cabinet", (0.6, 2.0), (0.42, 0.65), (1.7, 2.25), (interior.cupboard,)),
    "shelf": Role(
        "shelf", (0.6, 2.0), (0.25, 0.45), (0.8, 2.2), (interior.filled_shelves,) * 3 + (furniture.bookshelf,)
    ),
    "toilet": Role("toilet", (0.36, 0.48), (0.6, 0.75), (0.7, 0.85), (interior.toilet,)),
    "basin": Role("sink", (0.45, 0.85), (0.38, 0.5), (0.22, 0.35), (interior.basin,)),
    "bathtub": Role("bathtub", (1.4, 1.8), (0.7, 0.85), (0.5, 0.62), (interior.bathtub,)),
    "fridge": Role("appliance", (0.55, 0.95), (0.6, 0.78), (1.4, 2.0), (interior.appliance,)),
    "cooker": Role("appliance", (0.55, 0.8), (0.58, 0.66), (0.82, 0.92), (interior.appliance,)),
    "microwave": Role("appliance", (0.35, 0.55), (0.3, 0.42), (0.25, 0.38), (interior.appliance,)),
    "monitor": Role("screen", (0.42, 0.95), (0.15, 0.24), (0.36, 0.58), (interior.screen,)),
    "television": Role("screen", (0.8, 1.5), (0.15, 0.3), (0.55, 0.95), (interior.screen,)),
    "wall screen": Role("screen", (0.9, 2.0), (0.06, 0.16), (0.55, 1.1), (interior.block,)),
    "floor lamp": Role("lamp", (0.28, 0.5), (0.28, 0.5), (1.3, 1.85), (interior.floor_lamp,)),
    "table lamp": Role("lamp", (0.2, 0.42), (0.2, 0.42), (0.35, 0.75), (furniture.lamp,)),
    "pendant": Role("lamp", (0.25, 0.6), (0.25, 0.6), (0.2, 0.7), (interior.pendant,)),
    "plant": Role("plant", (0.4, 0.95), (0.4, 0.95), (0.7, 1.8), (interior.potted_plant,)),
    "small plant": Role("plant", (0.25, 0.5), (0.25, 0.5), (0.3, 0.7), (interior.potted_plant,)),
    "other": Role("other", (0.25, 0.6), (0.2, 0.5), (0.3, 0.7), (interior.bin_or_bag, interior.block)),
}


class Piece(NamedTuple):
    """As drawn, it stands on z = 0 about the origin, with its front towards -y."""

    mesh: Mesh
    kind: str | None  # its class

    @property
    def size(self) -> np.ndarray:
        return np.ptp(self.mesh.vertices, axis=0)

    def moved(self, x: float = 0.0, y: float = 0.0, z: float = 0.0, heading: float = 0.0) -> "Piece":
        """Turned about the origin, and then shifted."""
        return Piece(Mesh(self.mesh.vertices @ turn_about_z(heading) + (x, y, z), self.mesh.faces), self.kind)

    def sized(self, size: np.ndarray | tuple[float, float, float]) -> "Piece":
        """Stretched to `size` [3], and stood on the origin."""
        low = self.mesh.vertices.min(0)
        shares = (self.mesh.vertices - low) / self.size.clip(1e-6) - (0.5, 0.5, 0)
        return Piece(Mesh(shares * size, self.mesh.faces), self.kind)


class Catalogue:
    """`pieces` are a library's. `builtin` is the share of draws that pass over them, and `stretch` varies them."""

    def __init__(self, pieces: list[Piece], builtin: float, stretch: float) -> None:
        self.builtin = builtin
        self.stretch = stretch
        self.clutter = [piece for piece in pieces if piece.kind == CLUTTER]
        self.by_kind: dict[str | None, list[Piece]] = {}
        for piece in pieces:
            if piece.kind not in (CLUTTER, "door", "window", *STUFF):  # a plan makes those itself
                self.by_kind.setdefault(piece.kind, []).append(piece)
        self.by_role = {
            name: [piece for piece in self.by_kind.get(role.kind, []) if _suits(piece.size, role)]
            for name, role in ROLES.items()
        }

    def draw(self, name: str, rng: np.random.Generator) -> Piece:
        role = ROLES[name]
        low, high = np.array([role.width, role.depth, role.height]).T
        fitting = self.by_role[name]
        # One or two meshes must not stand for a whole role.
        if rng.random() < (1 - self.builtin) * len(fitting) / (len(fitting) + 2):
            piece = fitting[rng.integers(len(fitting))]
            return piece.sized(self._varied(piece.size, rng).clip(low, high))
        return built(role.makers[rng.integers(len(role.makers))], role.kind, rng).sized(rng.uniform(low, high, 3))

    def draw_any(self, rng: np.random.Generator) -> Piece:
        """Of any class of the library and at its own size, so that meshes without a role are seen too."""
        if not self.by_kind:
            return self.draw("other", rng)
        pieces = list(self.by_kind.values())[rng.integers(len(self.by_kind))]
        piece = pieces[rng.integers(len(pieces))]
        return piece.sized(self._varied(piece.size, rng))

    def draw_clutter(self, rng: np.random.Generator) -> Piece:
        if self.clutter and rng.random() >= self.builtin:
            piece = self.clutter[rng.integers(len(self.clutter))]
        else:
            thing = make_thing(int(rng.integers(1000)))[1]
            piece = Piece(Mesh(turn_up(thing.points, "y", "z"), np.asarray(thing.faces)), None)
        size = piece.size * rng.uniform(0.9, 1.5)
        return Piece(piece.mesh, "other" if np.sort(size)[1] > SMALLEST_OTHER else None).sized(size)

    def _varied(self, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return size * (1 + self.stretch * rng.uniform(-1, 1, 3))


def built(maker: Callable[[Builder], None], kind: str | None, rng: np.random.Generator) -> Piece:
    builder = Builder(rng)
    maker(builder)
    return Piece(Mesh(turn_up(np.concatenate(builder.vertices), "y", "z"), np.concatenate(builder.faces)), kind)


def cuboid(kind: str | None, width: float, depth: float, height: float) -> Piece:
    return Piece(_CUBE, kind).sized((width, depth, height))


def _suits(size: np.ndarray, role: Role) -> bool:
    low, high = np.array([role.width, role.depth, role.height]).T
    return bool(((low / LEEWAY < size) & (size < high * LEEWAY)).all())


_CUBE = built(interior.block, None, np.random.default_rng(0)).mesh
