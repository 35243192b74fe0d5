"""Every setting of train_mesh.py."""

from dataclasses import dataclass, field

from tercet.common.config import flatten, to_dict
from tercet.common.config.schedules import check_schedule
from tercet.common.config.settings import LogConfig, TrainConfig
from tercet.common.optim import OptimConfig
from tercet.common.warm_start import WarmStartConfig
from tercet.datasets.mesh.config import DataConfig
from tercet.models.mesh.config import EvalConfig, LossConfig, ModelConfig, PredictConfig
from tercet.models.mesh.sequence.tokenizer import TokenizerConfig


@dataclass
class Config:
    seed: int = 0  # of the weights, the data order and the augmentation
    data: DataConfig = field(default_factory=DataConfig)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    predict: PredictConfig = field(default_factory=PredictConfig)
    warm_start: WarmStartConfig = field(default_factory=WarmStartConfig)
    log: LogConfig = field(default_factory=LogConfig)

    def __post_init__(self) -> None:
        scheduled = {"loss": to_dict(self.loss), "data.augmentation": to_dict(self.data.augmentation)}
        for key, value in flatten(scheduled).items():
            check_schedule(key, value)
