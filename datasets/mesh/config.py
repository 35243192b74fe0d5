"""Settings of the mesh data."""

from dataclasses import dataclass, field
from typing import Literal

from tercet.common.errors import DataError
from tercet.datasets.folders import SplitBy
from tercet.datasets.io import ReadOptions
from tercet.models.geometry.axes import UpAxis
from tercet.models.mesh.completion.network import CompletionConfig
from tercet.models.mesh.config import ModelConfig
from tercet.models.mesh.sequence.tokenizer import TokenizerConfig

from .partial import ScanConfig


@dataclass
class AugmentConfig:
    """Each strength or share is a number, or a schedule [start, v0, v1, end]."""

    shrink: float | list[int | float] = 0.1  # scale down by up to this share
    stretch: float | list[int | float] = 0.1  # scale each axis by up to this share
    turn: float = 90.0  # turn about the up axis by a multiple of this many degrees; 0 is never
    tilt: float | list[int | float] = 0.0  # share of samples turned freely in space
    mirror: float | list[int | float] = 0.5  # share of samples mirrored
    decimate: float | list[int | float] = 0.0  # share of meshes above 200 faces that are decimated, down to a quarter
    jitter: float | list[int | float] = 0.006  # largest noise on the input points; the shape is 1.9 long
    jitter_share: float | list[int | float] = 0.1  # share of clouds that get such noise
    jitter_varies: bool = True  # each such cloud has its own noise, up to the largest; false: the largest
    no_normals: float | list[int | float] = 0.15  # share of clouds that lose their normals
    sparse: float | list[int | float] = 0.3  # share of clouds with fewer points, down to a quarter


@dataclass
class DataConfig:
    path: list[str] = field(default_factory=list)  # folders of meshes, as given by --data; none means built-in shapes
    weights: list[float] = field(default_factory=list)  # each folder's share of training; none means by size
    split: Literal["train", "val", "test"] = "test"  # the split that `eval` scores
    split_by: SplitBy = "content"  # what is hashed to split files without split folders; path may part copies
    up: UpAxis = "y"  # the up axis of the files
    max_faces: int = 800  # larger meshes are skipped or decimated
    oversize: Literal["skip", "decimate"] = "skip"  # which of the two
    points: int = 8192  # drawn on each surface as the input cloud
    image_size: int = 64  # side of the rendered views, for the image routes
    shapes: int = 4000  # built-in training shapes; val and test each have a twentieth as many
    workers: int | Literal["auto"] = 0  # loader processes of each rank; auto gives them up to half of its cores
    augment: bool = True  # false trains on the meshes exactly as they are
    augmentation: AugmentConfig = field(default_factory=AugmentConfig)
    scan: ScanConfig = field(default_factory=ScanConfig)
    read: ReadOptions = field(default_factory=ReadOptions)
    alike: int = 1  # draw a folder's meshes in runs of this many of like size; at the number of ranks, they wait least

    def __post_init__(self) -> None:
        for key, least in (("max_faces", 1), ("points", 64), ("image_size", 16), ("shapes", 1), ("alike", 1)):
            if getattr(self, key) < least:
                raise DataError(f"data.{key} is {getattr(self, key)}, but must be at least {least}")
        if self.weights and min(self.weights) <= 0:
            raise DataError(f"data.weights is {self.weights}, but each must be above 0")


@dataclass
class SampleConfig:
    """The settings that decide what a sample is."""

    seed: int = 0  # of the weights, the data order and the augmentation
    task: Literal["generate", "complete"] = "generate"  # learn an artist's faces, or the whole solid of a partial scan
    data: DataConfig = field(default_factory=DataConfig)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    completion: CompletionConfig = field(default_factory=CompletionConfig)
