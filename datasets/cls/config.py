"""The `data.*` settings of the classifier."""

from dataclasses import dataclass, field, replace
from typing import Literal

from tercet.common.errors import DataError
from tercet.datasets.folders import SplitBy
from tercet.datasets.io import ReadOptions
from tercet.models.geometry.axes import UpAxis


@dataclass
class AugmentConfig:
    scale: float | list[int | float] = 0.2  # each axis is stretched by a factor from 1 / (1 + this) to 1 + this
    stretch: Literal["log", "uniform"] = "log"  # how that factor is drawn; uniform, as in PPT, grows more than shrinks
    with_replacement: bool = False  # draw an object's points so, as PPT does for parts
    shift: float | list[int | float] = 0.05  # largest shift along each axis, in radii
    jitter: float | list[int | float] = 0.005  # standard deviation of the noise on each point
    turn: Literal["none", "quarter", "any"] = "quarter"  # random turn about the up axis
    mirror: bool = True  # mirror half of the objects, left to right
    estimated_normals: float | list[int | float] = 0.3  # share of objects shown as a bare cloud would be seen
    scans: float = 0.0  # share of meshes shown as a simulated depth scan, from one to eight sides


@dataclass
class DataConfig:
    path: str | None = None  # a folder of objects or a benchmark; default: the built-in shapes
    up: UpAxis | None = None  # the files' up axis; default: a benchmark's, or y
    split: Literal["train", "val", "test", "all"] = "test"  # the split that `eval` scores
    split_by: SplitBy = "content"  # what is hashed to split files without split folders; path may part copies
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
    folds: int = 0  # cross-validate over all labelled objects in this many folds, and write suspects.csv
    fold: int | None = None  # hold out only this one of them, from 0, as the test split

    def __post_init__(self) -> None:
        rules = {
            "val_share": (0 <= self.val_share < 1, "from 0 to below 1"),
            "fraction": (0 < self.fraction <= 1, "above 0 and at most 1"),
            "shots": (self.shots is None or self.shots > 0, "at least 1"),
            "draw": (self.draw >= 0, "0 or more"),
            "draws": (self.draws > 0, "at least 1"),
            "folds": (self.folds == 0 or (self.folds > 1 and self.draws == 1), "0, or at least 2 with data.draws=1"),
            "fold": (self.fold is None or 0 <= self.fold < self.folds, "null, or from 0 to below data.folds"),
            "builtin_count": (self.builtin_count > 0, "at least 1"),
        }
        for key, (holds, rule) in rules.items():
            if not holds:
                raise DataError(f"data.{key} is {getattr(self, key)}, but must be {rule}")

    def repeats(self) -> dict[str, "DataConfig"]:
        """The data of each fold, or else of each draw, by the name of its run's folder. Empty for a single run."""
        if self.folds and self.fold is None:
            return {f"fold-{fold}": replace(self, fold=fold, split="test") for fold in range(self.folds)}
        if self.draws == 1:
            return {}
        return {f"draw-{draw}": replace(self, draw=draw, draws=1) for draw in range(self.draw, self.draw + self.draws)}
