"""Mixed precision."""

import torch

from .errors import UserError
from .settings import TrainConfig


class Precision:
    """The autocast type and the loss scaler, chosen once."""

    def __init__(self, config: TrainConfig, device: torch.device) -> None:
        self.device = device
        self.name = config.precision if config.precision != "auto" else "bf16" if has_fast_bf16(device) else "fp32"
        if device.type == "cuda":
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = config.tf32
            if self.name == "bf16" and not torch.cuda.is_bf16_supported():
                raise UserError("train.precision is bf16, which this GPU lacks; use fp16 or fp32")
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.name == "fp16")

    def autocast(self) -> torch.autocast:
        dtype = torch.float16 if self.name == "fp16" else torch.bfloat16
        return torch.autocast(self.device.type, dtype, enabled=self.name != "fp32")


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
