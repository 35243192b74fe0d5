"""Every setting of train_seg.py."""

from dataclasses import asdict, dataclass, field

from tercet.common.config import require
from tercet.common.config.schedules import check_schedule
from tercet.common.config.settings import LogConfig, TrainConfig
from tercet.common.optim import OptimConfig
from tercet.common.warm_start import WarmStartConfig
from tercet.datasets.seg.augment import STRENGTHS, AugmentConfig
from tercet.datasets.seg.scene import DataConfig
from tercet.models.seg.config import (
    EvalConfig,
    GroupingConfig,
    LossConfig,
    ModelConfig,
    PredictConfig,
    SuperpointConfig,
    TileConfig,
)


@dataclass
class Config:
    seed: int = 0  # of the weights, the data order and the augmentation
    data: DataConfig = field(default_factory=DataConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    superpoints: SuperpointConfig = field(default_factory=SuperpointConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    group: GroupingConfig = field(default_factory=GroupingConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    warm_start: WarmStartConfig = field(default_factory=WarmStartConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    tile: TileConfig = field(default_factory=TileConfig)
    predict: PredictConfig = field(default_factory=PredictConfig)
    log: LogConfig = field(default_factory=LogConfig)

    def __post_init__(self) -> None:
        for name in asdict(self.loss).keys() - {"score_ramp", "dice_smoothing"}:
            check_schedule(f"loss.{name}", getattr(self.loss, name))
        by_tree = self.model.decoder == "tree" or not self.data.unlabelled_objects
        require(by_tree, "data.unlabelled_objects", "true", "false with model.decoder=queries")
        for name in STRENGTHS:
            check_schedule(f"augment.{name}", getattr(self.augment, name))
