"""What an asset shows at places on a result, in every channel of its materials."""

import numpy as np

from tercet.models.geometry.parts.surface import Surface
from tercet.models.geometry.triangles import Mesh, has_surface

from .shading import dots
from .sources import Found, MeshSource, Seen

OTHERS = ("rough_metal", "occlusion", "emission")
DECAL_GAP = 0.012  # in the unit cube: a transparent face this close to an opaque one is a decal on it


class AssetSource:
    """Transparent faces are laid over the opaque ones right behind them, and keep their alpha elsewhere."""

    def __init__(self, surface: Surface, vertices: np.ndarray, result: Mesh) -> None:
        """`vertices` are the surface's, in the unit cube of `result`."""
        self.surface = surface
        self.layers = []  # the opaque first
        for rows in map(np.flatnonzero, (~surface.clear, surface.clear)):
            if has_surface(mesh := Mesh(vertices, surface.mesh.faces[rows])):
                self.layers.append((rows, MeshSource(mesh, None, None, result)))
        self.names = [name for name in OTHERS if name in surface.channels]
        # An emitting picture on a black surface is how a scan is made to look unlit. It is that scan's colour.
        middles = np.arange(len(surface.clear))[:: len(surface.clear) // 5000 + 1]
        self.is_unlit = not surface.channel_at("color", middles, np.full((len(middles), 3), 1 / 3)).any()
        if self.is_unlit and "emission" in self.names:
            self.names.remove("emission")

    def __call__(self, places: np.ndarray, sides: np.ndarray) -> Seen:
        found = [source.find(places, sides) for _, source in self.layers]
        values = [self._channels(rows, own) for (rows, _), own in zip(self.layers, found, strict=True)]
        merged = values[0]
        trust = found[0].trust
        if len(values) == 2:
            under, over = found
            alpha = values[1]["alpha"]
            is_alone = (under.distances > over.distances + DECAL_GAP)[:, None]
            is_decal = (over.distances < under.distances + DECAL_GAP) & over.is_above
            share = np.where(is_alone, 1, alpha * is_decal[:, None])
            merged = {name: share * values[1][name] + (1 - share) * merged[name] for name in merged}
            merged["alpha"] = np.where(is_alone, alpha, 1)
            trust = np.where(is_alone[:, 0], over.trust, trust)
        colors = merged.pop("color")
        return Seen(colors if self.surface.has_color else None, merged.pop("normal"), trust, merged)

    def _channels(self, rows: np.ndarray, found: Found) -> dict[str, np.ndarray]:
        surface = self.surface
        at = rows[found.faces], found.weights
        values = {name: surface.channel_at(name, *at) for name in self.names + ["alpha"] * bool(surface.clear.any())}
        values["color"] = surface.color_at(*at) if self.is_unlit else surface.channel_at("color", *at)
        values["normal"] = found.normals
        if surface.attribute("NORMAL") is not None or "normal" in surface.channels:
            own = surface.normal_at(*at)
            values["normal"] = own * np.where(dots(own, found.normals) < -0.3, -1, 1)[:, None]
        return values
