"""Every setting of train_mesh.py."""

from dataclasses import dataclass, field

from tercet.common.config import flatten, to_dict
from tercet.common.config.schedules import check_schedule
from tercet.common.config.settings import LogConfig, TrainConfig
from tercet.common.errors import UserError
from tercet.common.optim import OptimConfig
from tercet.common.warm_start import WarmStartConfig
from tercet.datasets.mesh.config import SampleConfig
from tercet.models.mesh.config import EvalConfig, LossConfig, PredictConfig


@dataclass
class Config(SampleConfig):
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    predict: PredictConfig = field(default_factory=PredictConfig)
    warm_start: WarmStartConfig = field(default_factory=WarmStartConfig)
    log: LogConfig = field(default_factory=LogConfig)

    def __post_init__(self) -> None:
        if self.task == "complete" and (self.eval.shuffle or self.model.condition != "point"):
            raise UserError("task=complete learns from scans, so it takes neither eval.shuffle nor a model.condition")
        scheduled = {"loss": to_dict(self.loss), "data.augmentation": to_dict(self.data.augmentation)}
        for key, value in flatten(scheduled).items():
            check_schedule(key, value)
