"""Settings of the simulated scenes. They stand under `data.simulate`."""

from dataclasses import dataclass, field
from typing import Literal

from tercet.common.errors import DataError
from tercet.models.geometry.axes import UpAxis

Surface = Literal["table", "floor", "bin", "box", "shelf"]
SensorKind = Literal["structured_light", "stereo", "time_of_flight"]
Device = Literal["walk", "headset", "view", "lidar"]


@dataclass
class SimulateConfig:
    enabled: bool = False  # compose scenes from the --data folders that hold unlabelled meshes, or from built-in ones
    kind: Literal["objects", "rooms"] = "objects"  # things on a surface, or whole rooms of furniture at true size
    devices: list[Device] = field(default_factory=lambda: ["walk", "headset", "view", "lidar"])  # one scans each room
    size: tuple[float, float] | None = (0.08, 0.32)  # range of an object's longest side; null keeps its true size
    scale: float = 1.0  # multiplies those true sizes: 0.001 for CAD files in millimetres and scans in metres
    stretch: float = 0.35  # largest change of an object's proportions, as a share; none at true size
    surface: list[Surface] = field(default_factory=lambda: ["table"])  # one a scene; the first names the class
    objects: tuple[int, int] = (3, 12)  # fewest and most in a scene
    touching: float = 0.35  # share of objects that are slid against another
    stacked: float = 0.4  # share that are dropped onto another; the rest stand apart
    blocky: float = 0.7  # mean share of objects that are drawn by how well they stack; the rest are drawn evenly
    up: UpAxis = "y"  # the up axis of the meshes
    upright: float = 0.4  # share of objects that stand as they were modelled; the rest lie as they would fall
    classes: bool = True  # sub-folders name the classes; false makes every mesh an `object`
    views: tuple[int, int] = (1, 3)  # fewest and most cameras; few are likelier
    spacing: tuple[float, float] = (
        0.025,
        0.048,
    )  # range of the distance between points, in typical sides; rooms: metres
    noise: float = 0.002  # largest deviation of a depth, as a share of the camera's distance; 0 is a perfect camera
    sensors: list[SensorKind] = field(default_factory=lambda: ["structured_light"])  # one is drawn for each view
    room: float = 0.0  # share of scenes that are a camera's raw frame of a room, whose class is `background`
    builtin: float = 0.0  # share of objects that are built-in boxes, cans and vessels, beside your meshes
    share: float = 0.6  # of training samples that are simulated, beside labelled scans
    scenes: tuple[int, int, int] = (1500, 30, 60)  # in train, val and test; each is composed when first needed

    def __post_init__(self) -> None:
        for key in ("size", "objects", "views", "spacing"):
            if (pair := getattr(self, key)) is not None and not 0 < pair[0] <= pair[1]:
                raise DataError(f"data.simulate.{key} is {list(pair)}, but must be above 0, the lower end first")
        limits = dict.fromkeys(("touching", "stacked", "blocky", "upright", "builtin", "room"), 1.0)
        limits |= {"stretch": 0.9, "noise": 0.05, "share": 0.99}
        for key, most in limits.items():
            if not 0 <= getattr(self, key) <= most:
                raise DataError(f"data.simulate.{key} is {getattr(self, key)}, but must be between 0 and {most}")
        if not self.scale > 0 or (self.scale != 1 and self.size is not None and self.kind == "objects"):
            raise DataError("data.simulate.scale must be above 0, and is for true sizes; set data.simulate.size=null")
        if not self.room and {"box", "shelf"} & set(self.surface):
            raise DataError("a box or a shelf stands in a room; set data.simulate.room above 0")
        if self.kind == "rooms" and not 0.015 <= self.spacing[0] <= self.spacing[1] <= 0.25:
            raise DataError(f"data.simulate.spacing is {list(self.spacing)}, but rooms take 0.015 to 0.25 metres")
        if self.touching + self.stacked > 1:
            raise DataError("data.simulate.touching and data.simulate.stacked add up to more than 1; lower one")
        if self.objects[1] > 200 or self.views[1] > 32 or not 0.005 <= self.spacing[0] <= self.spacing[1] <= 0.5:
            raise DataError("data.simulate takes at most 200 objects and 32 views, and a spacing from 0.005 to 0.5")
        if (
            not self.surface
            or not self.sensors
            or not self.devices
            or not 1 <= self.scenes[0] <= max(self.scenes) <= 1_000_000
        ):
            raise DataError(
                "data.simulate needs a surface, a sensor, a device, and from 1 to 1,000,000 training scenes"
            )
