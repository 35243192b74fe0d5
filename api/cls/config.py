"""Every setting of train_cls.py."""

from dataclasses import dataclass, field
from typing import Literal

from tercet.common.config import require
from tercet.common.config.schedules import check_schedule
from tercet.common.config.settings import LogConfig, TrainConfig
from tercet.common.optim import OptimConfig
from tercet.common.warm_start import WarmStartConfig
from tercet.datasets.cls.augment import STRENGTHS
from tercet.datasets.cls.config import DataConfig
from tercet.models.cls.config import AlignConfig, EvalConfig, ModelConfig, PredictConfig, PromptConfig, TrustConfig


@dataclass
class Config:
    seed: int = 0  # of weights, order and augmentation
    task: Literal["cls", "parts", "align"] = "cls"  # name objects, name their parts, or only align the encoder
    mode: Literal["prompt", "linear", "full", "zero_shot"] = "prompt"  # what is tuned after alignment
    label_smoothing: float | list[int | float] = 0.1  # of the cross-entropy
    model: ModelConfig = field(default_factory=ModelConfig)  # --weights from a run bring their own
    align: AlignConfig = field(default_factory=AlignConfig)
    prompt: PromptConfig = field(default_factory=PromptConfig)
    data: DataConfig = field(default_factory=DataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    predict: PredictConfig = field(default_factory=PredictConfig)
    warm_start: WarmStartConfig = field(default_factory=WarmStartConfig)
    log: LogConfig = field(default_factory=LogConfig)
    trust: TrustConfig = field(default_factory=TrustConfig)

    def __post_init__(self) -> None:
        schedules = {f"data.augment.{key}": getattr(self.data.augment, key) for key in STRENGTHS}
        schedules |= {f"align.{key}": value for key, value in vars(self.align).items() if key.endswith("_weight")}
        schedules["label_smoothing"] = self.label_smoothing
        for key, value in schedules.items():
            check_schedule(key, value)
            require(min(_values(value)) >= 0, key, value, "0 or more")
        require(max(_values(self.label_smoothing)) < 1, "label_smoothing", self.label_smoothing, "below 1")
        require(1 <= self.eval.votes <= 8, "eval.votes", self.eval.votes, "from 1 to 8")
        require(not self.data.folds or self.task != "parts", "data.folds", self.data.folds, "0 for task=parts")
        require(self.predict.top_k > 0, "predict.top_k", self.predict.top_k, "at least 1")


def _values(setting: float | list[int | float]) -> list[float]:
    """Of a constant, or of a schedule [start, v0, v1, end]."""
    return setting[1:3] if isinstance(setting, list) else [setting]
