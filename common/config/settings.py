"""The `train.*` and `log.*` settings, which all three scripts share."""

from dataclasses import dataclass
from typing import Literal

from . import require


@dataclass
class TrainConfig:
    epochs: int = 10  # passes over the training data
    max_steps: int | None = None  # optimiser steps; sets the schedule's length in place of epochs
    epoch_share: float = 1.0  # cut each epoch short after this share of its steps; the rate then skips the rest
    batch_size: int = 8  # samples a process takes at a time
    accumulate: int = 1  # batches that add up to one optimiser step
    save_every: int = 200  # steps between checkpoints; 0 saves only after evaluations and at the end
    log_every: int = 20  # steps between lines in the log and in metrics.jsonl
    eval_every: int = 0  # epochs between evaluations; 0 spreads five over the run
    keep_best: bool = True  # false writes no best.safetensors, so that the val split chooses nothing
    sample_every: int = 0  # steps between saved samples; 0 saves them at evaluations only
    sample_ranks: int = 1  # how many ranks save samples
    time_limit: float | None = None  # minutes; then save and stop, to be resumed
    precision: Literal["fp32", "bf16", "fp16", "auto"] = "fp32"  # auto takes bf16 where the hardware has it
    tf32: bool = True  # let CUDA use TF32 for float32 products
    shard: bool = False  # shard parameters, gradients and optimiser state with FSDP2
    compile: bool = False  # run the model's blocks through torch.compile (needs a C++ compiler on CPU)
    threads: int = 0  # CPU threads of each process; 0 shares out the cores, or obeys OMP_NUM_THREADS
    max_bad_steps: int = 5  # non-finite steps in a row that stop the run
    max_unreadable: float = 0.1  # share of unreadable samples that stops the run
    progress_offset: float = 0.0  # where the progress 0..1 that modules see starts, for fine-tuning
    free_memory: bool = False  # release cached memory after each evaluation step
    debug_gradients: bool = False  # name the parameters that get no gradient

    def __post_init__(self) -> None:
        for key in ("epochs", "max_steps", "batch_size", "accumulate", "log_every", "max_bad_steps", "time_limit"):
            value = getattr(self, key)
            require(value is None or value > 0, f"train.{key}", value, "above 0")
        for key in ("save_every", "eval_every", "sample_every", "sample_ranks", "threads"):
            require(getattr(self, key) >= 0, f"train.{key}", getattr(self, key), "0 or more")
        for key in ("max_unreadable", "progress_offset", "epoch_share"):
            require(0 <= getattr(self, key) <= 1, f"train.{key}", getattr(self, key), "between 0 and 1")


@dataclass
class LogConfig:
    tensorboard: bool = False  # also write curves to <out>/tensorboard
    wandb: str | None = None  # also send curves to this Weights & Biases project
    copy_source: bool = True  # keep the code that ran in <out>/source.zip
