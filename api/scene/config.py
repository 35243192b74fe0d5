"""Settings of `tercet scene`."""

from dataclasses import dataclass, field
from typing import Literal

from tercet.common.config import require
from tercet.datasets.io import ReadOptions
from tercet.models.geometry.axes import UpAxis
from tercet.models.geometry.texture.transfer import check_size


@dataclass
class DataConfig:
    up: UpAxis | None = None  # the scan's up axis; default: the seg model finds it, however tilted
    scale: float | None = (
        None  # multiplies the coordinates to give metres; default: 1, or 0.01 or 0.001 by the scan's size
    )
    read: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        require(self.scale is None or self.scale > 0, "data.scale", self.scale, "above 0")


@dataclass
class PredictConfig:
    classes: list[str] | str | None = None  # any names to choose among: a list, or a file with one a line
    min_probability: float | None = (
        None  # under this, the name is `object`; default: 0.8; 0.5 with --cls; 0.2 with classes
    )
    faces: int | None = None  # face budget of each object; default: 500, or 300 with --mesh, where its decoder competes
    route: Literal["auto", "decoder", "classical"] = "auto"  # of each mesh; auto tries a decoder only with --mesh
    texture: int | None = None  # side in pixels of each colour map; 0 bakes none; default: 256 to 2048, by the points
    min_score: float | None = None  # the seg model's score under which an object is left out; default: at most 0.35

    def __post_init__(self) -> None:
        require(0 <= (self.min_probability or 0) <= 1, "predict.min_probability", self.min_probability, "from 0 to 1")
        require(self.faces is None or self.faces >= 12, "predict.faces", self.faces, "at least 12, as a box has")
        require(0 <= (self.min_score or 0) <= 1, "predict.min_score", self.min_score, "from 0 to 1")
        if self.texture:
            check_size(self.texture, "predict.texture")


@dataclass
class SceneConfig:
    format: Literal["glb", "mjcf"] = "glb"  # mjcf also writes <stem>.xml and its textures, for MuJoCo
    density: float = 400.0  # kilograms in a cubic metre of any object, for its mass

    def __post_init__(self) -> None:
        require(self.density > 0, "scene.density", self.density, "above 0")


@dataclass
class Config:
    data: DataConfig = field(default_factory=DataConfig)
    predict: PredictConfig = field(default_factory=PredictConfig)
    scene: SceneConfig = field(default_factory=SceneConfig)
