"""From an asset to the same asset with fewer faces: join its parts into one mesh, collapse that, and part it again."""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from tercet.models.geometry.components import components
from tercet.models.geometry.edges import CROWDED, OPEN, twin_edges
from tercet.models.geometry.simplify.collapse import Tick
from tercet.models.geometry.texture.shading import corner_tangents, dots, units
from tercet.models.geometry.triangles import Mesh, face_normals

from .asset import Asset, Part, transformed
from .collapse import Work, collapse_parts
from .contacts import find_contacts
from .importance import CONTRAST, texture_slopes, visibility
from .quadrics import Attribute, start_quadrics, wedge_values
from .surface import Surface

SAME_PLACE = 1e-6  # in the unit cube
SAME_VALUE = {"NORMAL": 2e-3}  # exporters round normals coarsely; all else is the same within SAME_PLACE
UNSEEN_COST = 1e-7  # without a budget, collapses are made up to this: a hundredth of a pixel in a picture of 512
# What a squared change costs, for each unit of area. See importance.CONTRAST for the unit.
NORMAL_COST = 0.4
COLOR_COST = 0.2 / CONTRAST
LEAST_UV_COST = 20.0  # however plain a texture is nearby, it is another colour a fifth of the image away
BEND_COST = 3.0  # of the skin's weights, so that joints keep their loops
LOST_PIECE = 100.0  # of a piece that is left out, for each unit of its size: as if its outline had moved that far
BEND = "bend"  # an attribute that stands for those


class Reducer:
    """Prepares once what all levels of detail of an asset need."""

    def __init__(self, asset: Asset) -> None:
        self.asset = asset
        self.surface = Surface(asset)
        corners = self.surface.mesh.vertices[np.unique(self.surface.mesh.faces)]
        self.centre = (corners.min(0) + corners.max(0)) / 2
        self.scale = 2 / np.ptp(corners, axis=0).max()
        # A mesh that its node flattens could not be brought back from the world, and stays as it is.
        self.parts = [part for part in asset.shown if np.linalg.cond(part.matrices()[:, :3, :3]).max() < 1e8]
        self._start: tuple[Work, list[str]] | None = None

    def reduced(self, faces: int | None, tick: Tick = None) -> Asset:
        """With at most `faces` faces, if each part can still have some. Without a budget, only unseen detail goes."""
        if not self.parts or (faces is not None and self.asset.face_count <= faces):
            return self.asset
        self._start = self._start or self._joined()
        work, names = deepcopy(self._start)
        fixed = self.asset.face_count - sum(len(part.faces) * len(part.placements) for part in self.parts)
        if faces is None:
            work = collapse_parts(work, 0, UNSEEN_COST, tick)
        else:
            work = collapse_parts(work, faces - fixed, tick=tick)
        values = {name: wedge_values(work.wedges, work.mesh, number) for number, name in enumerate(names)}
        copied = {name: _stacked(self.parts, name) for part in self.parts for name in _copied_names(part)}
        made = {id(part): self._parted(number, work, values, copied) for number, part in enumerate(self.parts)}
        return replace(self.asset, parts=[made.get(id(part), part) for part in self.asset.parts])

    def _joined(self) -> tuple[Work, list[str]]:
        """The first instance of every part, and the names of the attributes that its wedges hold."""
        parts = self.parts
        starts = np.cumsum([0, *(len(part.attributes["POSITION"]) for part in parts)])
        points = (np.concatenate([part.placed() for part in parts]) - self.centre) * self.scale
        sources = np.concatenate([part.faces + start for part, start in zip(parts, starts, strict=False)])  # [F, 3]
        owners = np.repeat(np.arange(len(parts)), [len(part.faces) for part in parts])
        seen, slopes, uv_costs = self._importance()

        places = _welded(parts, points, sources)
        whole = (places[sources] != np.roll(places[sources], 1, 1)).all(1)
        sources, owners, seen, slopes = sources[whole], owners[whole], seen[whole], slopes[whole]
        faces = _one_fan_each(places, points, _stacked(parts, "NORMAL"), sources)
        origins = np.empty(faces.max(initial=-1) + 1, np.int64)
        origins[faces] = sources
        mesh = Mesh(points[origins], faces)
        twins = twin_edges(faces)

        costs = {name: cost[whole] for name, cost in uv_costs.items()}
        for name in sorted({name for part in parts for name in _fitted_names(part)} - costs.keys()):
            usual = NORMAL_COST if name == "NORMAL" else COLOR_COST if name.startswith("COLOR") else LEAST_UV_COST
            costs[name] = np.full(len(faces), usual)
        tables = {name: _stacked(parts, name) for name in costs}
        if any("JOINTS_0" in part.attributes for part in parts):
            tables[BEND] = _bends(parts)
            costs[BEND] = np.full(len(faces), BEND_COST)
        attributes = {}
        for name, table in tables.items():
            # Normals go on across a change of material, and nothing else does.
            groups = np.array([part.mesh if name == "NORMAL" else number for number, part in enumerate(parts)])
            shared = _wedges(twins, table[sources], groups[owners], SAME_VALUE.get(name, SAME_PLACE))
            attributes[name] = Attribute(shared, table[sources], costs[name])

        seams = _seams(twins, owners, attributes)
        quadrics, wedges = start_quadrics(mesh, twins, seen, slopes, seams, list(attributes.values()))
        pieces = components(len(origins), faces[:, :2].ravel(), faces[:, 1:].ravel())
        areas = np.bincount(pieces[faces[:, 0]], seen * np.linalg.norm(face_normals(mesh), axis=1) / 2)
        sizes = np.sqrt(np.bincount(pieces[faces[:, 0]], np.linalg.norm(face_normals(mesh), axis=1) / 2))
        losses = areas * (1 + LOST_PIECE * sizes)
        copies = np.array([len(part.placements) for part in parts])
        contacts = find_contacts(mesh, pieces)
        work = Work(mesh.vertices, quadrics, pieces, contacts, origins, faces, owners, wedges, copies, losses)
        return work, list(attributes)

    def _importance(self) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """For the faces of `parts`: how much is seen, the cost of a sliding texture, and that of each set of UVs."""
        surface = self.surface
        mesh = Mesh((surface.mesh.vertices - self.centre) * self.scale, surface.mesh.faces)
        reduced = {id(part) for part in self.parts}
        shown = self.asset.shown
        ends = np.cumsum([len(part.faces) * len(part.placements) for part in shown])

        def over_instances(values: np.ndarray) -> np.ndarray:
            pairs = zip(shown, np.split(values, ends[:-1]), strict=True)
            return np.concatenate(
                [own.reshape(-1, len(part.faces)).mean(0) for part, own in pairs if id(part) in reduced]
            )

        is_glass = np.array([look.is_glass for look in surface.looks])[surface.face_looks]
        seen = over_instances(visibility(mesh, ~surface.clear & ~is_glass))
        slopes = np.zeros(len(seen))
        uv_costs = {}
        for name in sorted(
            {name for part in self.parts for name in surface.looks[part.look].uv_sets & {*part.attributes}}
        ):
            in_uv, in_space = map(over_instances, texture_slopes(surface, mesh, name))
            uv_costs[name] = in_uv + LEAST_UV_COST
            slopes += in_space
        return seen, slopes, uv_costs

    def _parted(self, number: int, work: Work, values: dict[str, np.ndarray], copied: dict[str, np.ndarray]) -> Part:
        """Part `number` of `work`, in its own coordinates. `values` are by corner, and `copied` by input vertex."""
        part = self.parts[number]
        rows = np.flatnonzero(work.parts == number)
        if not len(rows):  # it had no face with an area
            return part
        ids = work.faces[rows].ravel()
        corners = {}
        for name, own in part.attributes.items():
            if name in values:
                corners[name] = values[name][rows].reshape(len(ids), -1)[:, : own.shape[1]].clip(own.min(0), own.max(0))
            elif name in copied:
                corners[name] = copied[name][work.origins[ids], : own.shape[1]].astype(own.dtype)
        matrices = replace(part, attributes=corners).matrices()
        positions = transformed(work.vertices[ids] / self.scale + self.centre, np.linalg.inv(matrices))
        corners["POSITION"] = positions
        mesh = Mesh(positions, np.arange(len(ids)).reshape(-1, 3))
        if "NORMAL" in corners:
            normals = units(values["NORMAL"][rows].reshape(-1, 3))
            corners["NORMAL"] = np.where(dots(normals, normals)[:, None] > 0.5, normals, [0.0, 1.0, 0.0])
        bumps = self.asset.looks[part.look].layers.get("normal")
        uv = bumps.uv if bumps else "TEXCOORD_0"
        if "TANGENT" in part.attributes and "NORMAL" in corners and uv in corners:
            frames = corner_tangents(mesh, corners["NORMAL"][mesh.faces], corners[uv][mesh.faces])
            corners["TANGENT"] = frames.reshape(-1, 4)

        apart = [corners[name].astype(np.float32) for name in corners if name in values or name == "TANGENT"]
        keys = np.column_stack([ids, *apart]) + 0.0
        _, firsts, faces = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        attributes = {name: own[firsts] for name, own in corners.items()}
        return replace(part, faces=faces.reshape(-1, 3), attributes=attributes, polygons=None)


def _fitted_names(part: Part) -> list[str]:
    """The attributes that follow a vertex as it moves."""
    return [name for name in part.attributes if name.startswith(("NORMAL", "TEXCOORD", "COLOR")) and ":" not in name]


def _copied_names(part: Part) -> list[str]:
    """Those that come from the nearest of the vertices that it replaces: skin weights, morph targets, custom ones."""
    return [name for name in part.attributes if name not in ("POSITION", "TANGENT", *_fitted_names(part))]


def _stacked(parts: list[Part], name: str) -> np.ndarray:
    """[V, C] for the vertices of all parts, with zeros for those that lack the attribute."""
    width = max((part.attributes[name].shape[1] for part in parts if name in part.attributes), default=0)
    tables = [part.attributes.get(name, part.attributes["POSITION"][:, :0]) for part in parts]
    return np.concatenate([np.pad(table, ((0, 0), (0, width - table.shape[1]))) for table in tables]).astype(np.float64)


def _bends(parts: list[Part]) -> np.ndarray:
    """[V, 3]: a random point for each joint, blended by the skin's weights."""
    joints = _stacked(parts, "JOINTS_0").astype(np.int64)
    points = np.random.default_rng(0).normal(0, 0.4, (joints.max() + 1, 3))
    return np.einsum("vj,vjc->vc", _stacked(parts, "WEIGHTS_0"), points[joints])


def _numbered(*columns: np.ndarray) -> np.ndarray:
    """A number for each distinct row of whole numbers."""
    order = np.lexsort(columns)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(np.any([np.diff(column[order], prepend=0) != 0 for column in columns], axis=0))
    return numbers


def _welded(parts: list[Part], points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """[V]: one number for the vertices of a mesh that lie together.

    Meshes that meet at their borders, as the patches of a CAD export do, are joined there too, or they would crack.
    """
    counts = [len(part.attributes["POSITION"]) for part in parts]
    cells = np.rint(points / SAME_PLACE).astype(np.int64).T
    meshes = np.repeat([part.mesh for part in parts], counts)
    places = _numbered(*cells, meshes)
    is_rigid = np.repeat([len(part.placements) == 1 and not _copied_names(part) for part in parts], counts)
    on_border = np.zeros(places.max() + 1, bool)
    on_border[places[faces].ravel()[twin_edges(places[faces]) == OPEN]] = True
    return _numbered(*cells, np.where(on_border[places] & is_rigid, -1, meshes))


def _next_corners(edges: np.ndarray) -> np.ndarray:
    return edges // 3 * 3 + (edges + 1) % 3


def _one_fan_each(places: np.ndarray, points: np.ndarray, normals: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """[F, 3] with a vertex for each fan. Of many faces at one edge, those belong together that look the same way."""
    twins = twin_edges(places[sources])
    if (twins == CROWDED).any():
        flat = face_normals(Mesh(points, sources))
        sides = np.sign(flat @ [0.31, 0.86, 0.41]).repeat(3)  # tells a sheet from its doubled back
        by_normal = [np.rint(column[sources].ravel() / SAME_VALUE["NORMAL"]) for column in normals.T]
        for keys in (by_normal, [sides]):
            closer = twin_edges(_numbered(places[sources].ravel(), *keys).reshape(-1, 3))
            free = (twins == CROWDED) & (closer >= 0) & (twins[closer] == CROWDED)
            twins = np.where(free, closer, twins)
    paired = np.flatnonzero(twins >= 0)
    return components(len(twins), paired, _next_corners(twins[paired])).reshape(-1, 3)


def _wedges(twins: np.ndarray, values: np.ndarray, groups: np.ndarray, tolerance: float) -> np.ndarray:
    """[F, 3]: neighbouring corners share a wedge if their `values` [F, 3, C] and their faces' `groups` agree."""
    one = np.flatnonzero(twins >= 0)
    other = _next_corners(twins[one])
    values = values.reshape(len(twins), -1)
    agree = (np.abs(values[one] - values[other]) <= tolerance).all(1) & (groups[one // 3] == groups[other // 3])
    return components(len(twins), one[agree], other[agree]).reshape(-1, 3)


def _seams(twins: np.ndarray, owners: np.ndarray, attributes: dict[str, Attribute]) -> np.ndarray:
    """[3F]: the contrast across each half-edge, from 0 to 1."""
    one = np.flatnonzero(twins >= 0)
    other = _next_corners(twins[one])
    contrasts = (owners[one // 3] != owners[other // 3]).astype(float)
    for name, attribute in attributes.items():
        values = attribute.values.reshape(len(twins), -1)
        jumps = np.square(values[one] - values[other]).sum(1)
        contrasts += jumps > SAME_PLACE**2 if name.startswith("TEXCOORD") else jumps * attribute.costs[one // 3]
    seams = np.zeros(len(twins))
    seams[one] = contrasts.clip(max=1)
    seams[one] = np.maximum(seams[one], seams[twins[one]])
    return seams
