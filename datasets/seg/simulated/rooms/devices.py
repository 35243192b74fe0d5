"""How a room is scanned: on a walk with a phone, by a headset, in a single view, or by a lidar on a tripod."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation
from skimage.measure import marching_cubes

from tercet.datasets.scanner import SENSORS, Sensor, blotches, measure_depth
from tercet.models.geometry.camera import Pinhole
from tercet.models.geometry.triangles import Mesh, face_normals, sample_surface
from tercet.models.geometry.voxels import thin

from ..camera import Stage
from .fusion import Volume
from .plan import CELL, Plan

DISTANCE = 2.0  # of a typical surface from the device: what a sensor's errors are shares of
MARGIN = 0.5  # beyond the walls, out to which a room's scan reaches


class Returns(NamedTuple):
    points: np.ndarray  # [N, 3]
    faces: np.ndarray  # [N] of the stage, that each point stands for


class Rig:
    """`spacing` is that of the scan's points, and `noise` the largest deviation of a depth, as a share of it."""

    def __init__(self, stage: Stage, plan: Plan, spacing: float, noise: float, rng: np.random.Generator) -> None:
        self.stage = stage
        self.plan = plan
        self.spacing = spacing
        self.noise = noise
        self.rng = rng

    def walk(self) -> Returns:
        """Fused, but only where something was seen, and with the drift of a tracker."""
        rng = self.rng
        sensor = self._sensor()
        pinholes = [
            self._pinhole(station, heading, rng.uniform(-50, 0 if rng.random() < 0.8 else 40), 85)
            for station in self._stations(int(rng.integers(4, 8)))
            for heading in rng.uniform(0, 360) + np.arange(4) * 90
        ]
        volume, returns = self._fuse(pinholes, sensor, truncation=rng.uniform(1.5, 2.5), drift=rng.uniform(0, 0.012))
        return self._surface(volume, returns, blur=rng.uniform(0, 0.5), reach=2 * self.spacing)

    def headset(self) -> Returns:
        """A smooth skin round the space that was seen to be free: thin legs vanish, and gaps fill up."""
        rng = self.rng
        sensor = Sensor(ripple=self.noise * rng.uniform(0, 1.5), warp=self.noise, grazing=0.0)
        pinholes = [
            one for station in self._stations(int(rng.integers(3, 6))) for one in self._all_round(station, 0.75)
        ]
        volume, returns = self._fuse(pinholes, sensor, truncation=rng.uniform(1.5, 3.2), drift=rng.uniform(0, 0.006))
        reach = rng.uniform(0.07, 0.14) if rng.random() < 0.5 else 0.3  # some close every hole
        return self._surface(volume, returns, blur=rng.uniform(0.5, 1.3), reach=reach)

    def view(self) -> Returns:
        """One depth image, towards some furniture."""
        rng = self.rng
        taken = (np.argwhere((self.plan.tops > 0.3) & (self.plan.tops < 1.6)) - 0.5) * CELL
        target = taken[rng.integers(len(taken))] if len(taken) else self.plan.size / 2
        stations = self._stations(6)
        station = stations[np.abs(np.linalg.norm(stations[:, :2] - target, axis=1) - rng.uniform(1.5, 3)).argmin()]
        width = int(6 / self.spacing)
        focal = width / 2 / np.tan(np.radians(rng.uniform(29, 42)))
        pinhole = Pinhole.looking_at(station, np.append(target, 0.55), focal, (width * 3 // 4, width), up="z")
        return self._measure(pinhole, self._sensor())[1]

    def lidar(self) -> Returns:
        """Sharp, and with long shadows."""
        sensor = Sensor(jitter=0.15 * self.noise, grazing=0.05)
        pinholes = [
            one for station in self._stations(int(self.rng.integers(1, 4))) for one in self._all_round(station, 1.3)
        ]
        return _gathered([self._measure(pinhole, sensor)[1] for pinhole in pinholes])

    def _sensor(self) -> Sensor:
        return SENSORS[self.rng.integers(len(SENSORS))](self.noise * self.rng.uniform(0.3, 1), self.rng)

    def _stations(self, count: int) -> np.ndarray:
        """[count, 3]: places where one can stand, far from each other."""
        room = ndimage.distance_transform_edt(self.plan.tops < 1.0) * CELL
        places = (np.argwhere(room >= min(0.35, room.max())) - 0.5) * CELL
        places = places[self.rng.integers(len(places), size=4 * count)]
        chosen = [0]
        while len(chosen) < count:
            chosen.append(int(cKDTree(places[chosen]).query(places)[0].argmax()))
        return np.column_stack([places[chosen], self.rng.uniform(1.15, 1.75, count)])

    def _pinhole(self, station: np.ndarray, heading: float, pitch: float, angle: float, detail: float = 0.8) -> Pinhole:
        """Angles are in degrees. At a `detail` of 1, pixels are a spacing apart at the typical distance."""
        focal = detail * DISTANCE / self.spacing
        side = int(2 * focal * np.tan(np.radians(angle / 2))) + 2
        ahead = Rotation.from_euler("yz", [-pitch, heading], degrees=True).apply([1, 0, 0])
        return Pinhole.looking_at(station, station + ahead, focal, (side, side), up="z")

    def _all_round(self, station: np.ndarray, detail: float) -> list[Pinhole]:
        """The six faces of a cube."""
        aims = [(0, 0), (90, 0), (180, 0), (270, 0), (0, 90), (0, -90)]
        return [self._pinhole(station, heading, pitch, 90, detail) for heading, pitch in aims]

    def _measure(self, pinhole: Pinhole, sensor: Sensor) -> tuple[np.ndarray, Returns]:
        """The depth image, with 0 where nothing came back, and its points."""
        mesh = self.stage.mesh
        rows = _faces_in_view(mesh, pinhole)
        depth, hit = measure_depth(pinhole.look(Mesh(mesh.vertices, mesh.faces[rows])), sensor, DISTANCE, self.rng)
        faces = rows[hit]
        valid = (hit >= 0) & (blotches(hit.shape, 16, self.rng) > self.stage.dullness[self.stage.owners(faces)])
        return np.where(valid, depth, 0), Returns(pinhole.unproject(depth)[valid], faces[valid])

    def _fuse(self, pinholes: list[Pinhole], sensor: Sensor, truncation: float, drift: float) -> tuple[Volume, Returns]:
        """`truncation` is in cells, and `drift` is the deviation of a view's place."""
        cell = 1.2 * self.spacing
        low = -np.array([MARGIN, MARGIN, 0.1]) - self.rng.uniform(0, cell, 3)
        volume = Volume(low, np.append(self.plan.size + MARGIN, self.plan.height + 0.1), cell, truncation * cell)
        views = []
        for pinhole in pinholes:
            depth, returns = self._measure(pinhole, sensor)
            volume.add(depth, pinhole.position + self.rng.normal(0, drift, 3), pinhole.axes, pinhole.focal)
            views.append(returns)
        return volume, _gathered(views)

    def _surface(self, volume: Volume, returns: Returns, blur: float, reach: float) -> Returns:
        """Points on the fused surface, as far as it lies within `reach` of what was measured. `blur` is in cells."""
        distances = ndimage.gaussian_filter(volume.distances(), blur, truncate=2.5)
        vertices, faces, *_ = marching_cubes(distances, 0.0)
        vertices = vertices * volume.cell + volume.low
        rows = thin(returns.points, self.spacing)[0]
        tree = cKDTree(returns.points[rows], balanced_tree=False, compact_nodes=False)
        nearest = tree.query(vertices, eps=0.5, distance_upper_bound=reach)[1]
        faces = faces[(nearest < len(rows))[faces].all(1)]
        area = np.linalg.norm(face_normals(Mesh(vertices, faces)), axis=1).sum() / 2
        points, _, on_face = sample_surface(vertices, faces, int(1.8 * area / self.spacing**2), None)
        return Returns(points, returns.faces[rows[nearest[faces[on_face, 0]]]])


def _gathered(views: list[Returns]) -> Returns:
    return Returns(*map(np.concatenate, zip(*views, strict=True)))


def _faces_in_view(mesh: Mesh, pinhole: Pinhole) -> np.ndarray:
    """The rows of the faces that do not lie wholly beyond one side of the image, and of the first in any case."""
    x, y, z = ((mesh.vertices - pinhole.position) @ pinhole.axes).T
    half_height, half_width = (count / 2 / pinhole.focal * z for count in pinhole.shape)
    beyond = (x > half_width) + 2 * (x < -half_width) + 4 * (y > half_height) + 8 * (y < -half_height)
    a, b, c = (beyond.take(corners) for corners in mesh.faces.T)
    in_view = (a & b & c) == 0
    in_view[0] = True
    return np.flatnonzero(in_view)
