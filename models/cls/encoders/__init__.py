"""Point encoders in plain torch."""

from tercet.common.errors import UserError
from tercet.models.cls.config import EncoderConfig

from .base import Encoder, use_layer_norm
from .pointbert import PointBERT
from .pointmlp import PointMLP
from .pointnet2 import PointNet2
from .pointnext import PointNeXt

ENCODERS: dict[str, type[Encoder]] = {  # by model.encoder.name
    "pointnext": PointNeXt,
    "pointbert": PointBERT,
    "pointnet2_ssg": PointNet2,
    "pointnet2_msg": PointNet2,
    "pointmlp": PointMLP,
}


def build_encoder(config: EncoderConfig) -> Encoder:
    if config.name not in ENCODERS:
        raise UserError(f"model.encoder.name is {config.name!r}, but must be one of {', '.join(ENCODERS)}, views")
    for key in ("width", "groups", "neighbours", "radius", "stages", "stride", "patch_width"):
        if not getattr(config, key) > 0:
            raise UserError(f"model.encoder.{key} is {getattr(config, key)}; it must be positive")
    if config.depth == 0 and config.name in ("pointbert", "pointmlp"):
        raise UserError(f"{config.name} needs a model.encoder.depth of 1 or more")
    if not 0 <= config.dropout < 1:
        raise UserError(f"model.encoder.dropout is {config.dropout}, but must be from 0 to below 1")
    encoder = ENCODERS[config.name](config)
    if config.norm == "layer":
        use_layer_norm(encoder)
    return encoder
