"""Fill a mesh's atlas from a source: base colour, normals and any other map, with padding round the charts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from tercet.models.geometry.parts.asset import PLAIN
from tercet.models.geometry.raster import interpolate, rasterise, sample, weights_at
from tercet.models.geometry.triangles import Mesh, face_normals

from .fill import ColorField, colors_in
from .shading import corner_normals, corner_tangents, from_tangent_space, smooth_twins, to_tangent_space, units
from .sources import Source
from .unwrap import unwrap

REACH = 1.5  # texels past a chart's border that bilinear filtering reads; they are baked like those inside
CHUNK = 1 << 15  # texels at a time
ALIASED = 0.02  # the root mean square by which one sample a texel may miss the mean of four
QUARTERS = np.array([[-0.125, -0.375], [0.375, -0.125], [0.125, 0.375], [-0.375, 0.125]])


@dataclass
class Maps:
    """What a textured mesh has beside its vertices and faces, in glTF's conventions. Corners follow the faces."""

    uvs: np.ndarray  # [F, 3, 2]; (0, 0) is the images' top left corner
    normals: np.ndarray  # [F, 3, 3] unit
    tangents: np.ndarray  # [F, 3, 4] unit, and the bitangent's sign
    base_color: np.ndarray | None  # uint8 [N, N, 3], sRGB; None if the input has no colour
    normal_map: np.ndarray | None  # uint8 [N, N, 3], green up; None for a photograph
    filled: float = 0.0  # share of the texels that the input does not show
    # Of alpha, rough_metal, occlusion and emission, those that the input has: uint8 [N, N, C], or [1, 1, C] if even.
    others: dict[str, np.ndarray] = field(default_factory=dict)

    def color_at(self, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[N, 3] in 0..1 on `faces` [N], at the barycentric `weights` [N, 3]."""
        assert self.base_color is not None
        colors = self._sample(self.base_color, faces, weights)
        if "emission" in self.others:  # as the readers show it
            colors = np.maximum(colors, self._sample(self.others["emission"], faces, weights))
        return colors

    def alpha_at(self, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[N]"""
        return (
            self._sample(self.others["alpha"], faces, weights)[:, 0] if "alpha" in self.others else np.ones(len(faces))
        )

    def normal_at(self, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Unit [N, 3], as a renderer would shade them."""
        normals = units(interpolate(self.normals, faces, weights))
        if self.normal_map is None:
            return normals
        local = 2 * self._sample(self.normal_map, faces, weights) - 1
        return from_tangent_space(local, normals, interpolate(self.tangents, faces, weights))

    def vertex_colors(self, vertices: np.ndarray, faces: np.ndarray) -> np.ndarray | None:
        """[V, 3]: the mean colour round each vertex, for files that hold no texture."""
        if self.base_color is None:
            return None
        mesh = Mesh(vertices, faces)
        steps = np.array([(a, b, 5 - a - b) for a in range(6) for b in range(6 - a)])
        faces, weights = (
            np.arange(len(mesh.faces)).repeat(len(steps)),
            np.tile((steps + 1 / 3) / 6, (len(mesh.faces), 1)),
        )
        shares = weights**4 * (np.linalg.norm(face_normals(mesh), axis=1)[faces, None] + 1e-200)
        sums = np.zeros((len(mesh.vertices), 4))
        colors = np.pad(self.color_at(faces, weights), ((0, 0), (0, 1)), constant_values=1)
        np.add.at(sums, mesh.faces[faces], shares[..., None] * colors[:, None])
        return sums[:, :3] / sums[:, 3:].clip(1e-300)

    def _sample(self, image: np.ndarray, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return sample(image, interpolate(self.uvs, faces, weights) * len(image)) / 255


def bake(mesh: Mesh, source: Source, size: int, tick: Callable[[float], None] = lambda share: None) -> Maps:
    """`mesh` lies in the unit cube. `tick` is told often which share is done."""
    uvs, normals = unwrap(mesh, size), corner_normals(mesh)
    maps, texels = Maps(uvs, normals, corner_tangents(mesh, normals, uvs), None, None), _Texels(mesh, uvs, size)
    colors, bumps = np.zeros((2, size * size, 3), np.uint8)
    others: dict[str, np.ndarray] = {}
    trust = np.ones(size * size, np.float32)
    known = ColorField()
    aliased = _is_aliased(texels, source)
    for chunk in texels.chunks(texels.used):
        tick(chunk[0] / size**2)
        faces, weights = texels.locate(chunk)
        places, sides = texels.on_mesh(faces, weights)
        seen = source(places, sides)
        trust[chunk] = seen.trust
        if seen.colors is not None:
            colors[chunk] = _bytes(_mean_of_four(texels, chunk, source) if aliased else seen.colors)
            known.add(places[::3], seen.colors[::3], seen.trust[::3])
        for name, values in seen.others.items():
            if name not in others:
                others[name] = np.zeros((size * size, values.shape[1]), np.uint8)
            others[name][chunk] = _bytes(values)
        if seen.normals is not None:
            frame = units(interpolate(normals, faces, weights)), interpolate(maps.tangents, faces, weights)
            local = to_tangent_space(seen.normals, *frame)
            if seen.trust.min() < 1:
                local = units(local * seen.trust[:, None] + np.outer(1 - seen.trust, [0, 0, 1]))
            bumps[chunk] = _bytes(local / 2 + 0.5)
    if seen.colors is not None and trust.min() < 1:
        spread = known.spread()
        for chunk in texels.chunks(np.flatnonzero(trust < 1)):
            around, own = colors_in(spread, texels.on_mesh(*texels.locate(chunk))[0]), trust[chunk, None]
            colors[chunk] = _bytes(own * colors[chunk] / 255 + (1 - own) * around)
    # Every other texel repeats the nearest baked one, so that mipmaps average in nothing foreign.
    rows, columns = ndimage.distance_transform_edt(texels.owners < 0, return_distances=False, return_indices=True)
    donors = rows * size + columns
    maps.base_color = None if seen.colors is None else colors.take(donors, 0)
    maps.normal_map = None if seen.normals is None else bumps.take(donors, 0)
    for name, values in others.items():
        if np.ptp(values[texels.used], axis=0).any():
            maps.others[name] = values.take(donors, 0)
        elif (values[texels.used[0]] != _bytes(np.array(PLAIN[name]))).any():
            maps.others[name] = values[None, texels.used[:1]]
    maps.filled = float((trust[texels.used] == 0).mean())
    return maps


class _Texels:
    """From texels, counted row by row, to places on the mesh."""

    def __init__(self, mesh: Mesh, uvs: np.ndarray, size: int) -> None:
        self.size, self.corners, self.sides = size, mesh.vertices[mesh.faces], units(face_normals(mesh))
        self.in_atlas = np.pad(uvs * size, ((0, 0), (0, 0), (0, 1)))
        self.owners = rasterise(self.in_atlas, size, REACH)
        # Past a smooth edge a face goes on in its plane, so that both sides of a seam filter alike. A crease ends it.
        self.least_weights = np.where(np.roll(smooth_twins(mesh).reshape(-1, 3), -1, 1) >= 0, -0.25, 0.001)
        self.used = np.flatnonzero(self.owners >= 0)

    def chunks(self, texels: np.ndarray) -> Iterator[np.ndarray]:
        return (texels[start : start + CHUNK] for start in range(0, len(texels), CHUNK))

    def locate(self, texels: np.ndarray, shift: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Faces, and barycentric weights."""
        faces = self.owners.take(texels).astype(np.int64)
        places = np.stack(np.divmod(texels, self.size)[::-1], 1) + (0.5 + shift)
        weights = np.maximum(weights_at(self.in_atlas, faces, places), self.least_weights.take(faces, 0))
        return faces, weights / (weights @ np.ones((3, 1)))

    def on_mesh(self, faces: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return interpolate(self.corners, faces, weights), self.sides.take(faces, 0)


def _is_aliased(texels: _Texels, source: Source) -> bool:
    """Whether the source is so much finer than the atlas that four samples a texel are worth their time."""
    probes = texels.used[:: len(texels.used) // 4096 + 1]
    seen = source(*texels.on_mesh(*texels.locate(probes)))
    if seen.colors is None:
        return False
    errors = np.square(seen.colors - _mean_of_four(texels, probes, source)).mean(1)
    return bool((errors * seen.trust).mean() > ALIASED**2)


def _mean_of_four(texels: _Texels, chunk: np.ndarray, source: Source) -> np.ndarray:
    return np.mean([np.asarray(source(*texels.on_mesh(*texels.locate(chunk, shift))).colors) for shift in QUARTERS], 0)


def _bytes(values: np.ndarray) -> np.ndarray:
    return (values.clip(0, 1) * 255 + 0.5).astype(np.uint8)
