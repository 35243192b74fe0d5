"""The layout of a room: furniture stands on one floor or on other furniture, or it hangs, and walls stand round it."""

import numpy as np

from tercet.models.geometry.floor_plan import Wall, find_walls, floor_slab

from .layout import Cluster, Layout, Plate, filled_outline

IN_WALLS = ("wall", "door", "window")
# A headset seldom sees the legs of these, but they stand on the floor all the same.
FLOOR_STANDING = ("chair", "table", "sofa", "bed", "toilet", "bathtub")
HIGHEST_BASE = 0.35  # metres: anything else that starts higher up, and stands on nothing, hangs
ON_FLOOR = 0.1


class RoomLayout(Layout):
    """`kinds` [N] is each point's class, and `classes` each object's."""

    largest = 8.0  # a row of fitted cupboards

    def __init__(
        self, points: np.ndarray, instances: np.ndarray, kinds: np.ndarray, classes: list[str], object_size: float
    ) -> None:
        is_floor = (kinds == "floor") & (np.abs(points[:, 2]) < ON_FLOOR)
        super().__init__(points, instances, is_floor, 0.0, object_size)
        self.classes = classes
        self.wall_rows = np.flatnonzero(np.isin(kinds, IN_WALLS))
        inside = points[self.thinned[(is_floor | (instances >= 0))[self.thinned]], :2]
        self.walls: list[Wall] = find_walls(points[self.wall_rows], inside[:: len(inside) // 50_000 + 1])

    def base_of(self, cluster: Cluster) -> tuple[float | None, int | None]:
        if self.classes[cluster.number] in FLOOR_STANDING:
            return 0.0, None
        base, holder = super().base_of(cluster)
        return (None, None) if holder is None and cluster.foot > HIGHEST_BASE else (base, holder)

    def plates(self, clusters: list[Cluster]) -> list[Plate]:
        """The floor, and then the walls."""
        rows = np.flatnonzero(self.may_hold)
        outlines = [filled_outline(mesh, ON_FLOOR) for _, mesh, _ in self.placed]
        places = np.concatenate([self.points[rows, :2], *outlines])
        plates = []
        if len(places) or self.walls:
            plates.append(Plate(floor_slab(places, self.walls), rows, [one.number for one in clusters], "floor"))
        free = self.wall_rows
        for wall in self.walls:
            is_own = wall.holds(self.points[free])
            plates.append(Plate(wall.mesh(), free[is_own], [], "wall"))
            free = free[~is_own]
        return plates

    def _level_under(self, cluster: Cluster) -> float:
        return 0.0
