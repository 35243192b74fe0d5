"""The `data.*` settings of the classifier."""

from dataclasses import dataclass, field
from typing import Literal

from ..errors import DataError
from ..io import ReadOptions


@dataclass
class AugmentConfig:
    scale: float | list[int | float] = 0.2  # each axis is stretched by a factor from 1 / (1 + this) to 1 + this
    shift: float | list[int | float] = 0.05  # largest shift along each axis, in radii
    jitter: float | list[int | float] = 0.005  # standard deviation of the noise on each point
    turn: Literal["none", "quarter", "any"] = "quarter"  # random turn about the up axis
    mirror: bool = True  # mirror half of the objects, left to right
    estimated_normals: float | list[int | float] = 0.3  # share of objects shown as a bare cloud would be seen


@dataclass
class DataConfig:
    path: str | None = None  # a folder of objects or a benchmark; default: the built-in shapes
    up: Literal["x", "y", "z"] | None = None  # the files' up axis; default: the benchmark's own, else y
    split: Literal["train", "val", "test", "all"] = "test"  # the split that `eval` scores
    val_share: float = 0.1  # share of the training objects kept for validation when there is no val split
    holdout: list[str] = field(default_factory=list)  # classes kept out of alignment; only they are tuned and scored
    shots: int | None = None  # training objects of each class (or all that it has)
    fraction: float = 1.0  # share of each class's training objects to use
    draw: int = 0  # seed of that choice; for Point-BERT's few-shot files, the episode
    draws: int = 1  # train on this many draws, score each on data.split, and give their mean and spread
    variant: Literal["obj_only", "obj_bg", "hardest"] = "hardest"  # of ScanObjectNN
    modelnet: Literal[10, 40] = 40  # which lists to use where a ModelNet folder has both
    captions: str | None = None  # CSV of file,caption for alignment; default: captions.csv in the folder
    describe: bool = False  # caption the other objects by class and proportions ("a tall thin lamp")
    builtin_count: int = 60  # built-in training shapes of each class; val has a fifth as many, test half
    builtin_classes: list[str] = field(default_factory=list)  # use only these built-in classes
    builtin_holdout: list[str] = field(default_factory=list)  # stands for `holdout` while there is no --data
    workers: int | Literal["auto"] = 0  # loader processes of each rank; auto gives them up to half of its cores
    augment: AugmentConfig = field(default_factory=AugmentConfig)  # of training objects
    read: ReadOptions = field(default_factory=ReadOptions)  # for files that do not explain themselves

    def __post_init__(self) -> None:
        rules = {
            "val_share": (0 <= self.val_share < 1, "from 0 to below 1"),
            "fraction": (0 < self.fraction <= 1, "above 0 and at most 1"),
            "shots": (self.shots is None or self.shots > 0, "at least 1"),
            "draw": (self.draw >= 0, "0 or more"),
            "draws": (self.draws > 0, "at least 1"),
            "builtin_count": (self.builtin_count > 0, "at least 1"),
        }
        for key, (holds, rule) in rules.items():
            if not holds:
                raise DataError(f"data.{key} is {getattr(self, key)}, but must be {rule}")
