"""Point encoders in plain torch."""

from tercet.common.errors import UserError
from tercet.models.cls.config import EncoderConfig

from .base import Encoder, use_layer_norm
from .pointbert import PointBERT
from .pointmlp import PointMLP
from .pointnet2 import PointNet2
from .pointnext import PointNeXt


def build_encoder(config: EncoderConfig) -> Encoder:
    for key in ("width", "groups", "neighbours", "radius", "stages", "stride", "patch_width"):
        if not getattr(config, key) > 0:
            raise UserError(f"model.encoder.{key} is {getattr(config, key)}; it must be positive")
    if config.depth < (config.name in ("pointbert", "pointmlp")) or not 0 <= config.dropout < 1:
        raise UserError(f"{config.name} needs a larger model.encoder.depth, or a model.encoder.dropout in 0..1")
    kinds = {"pointbert": PointBERT, "pointmlp": PointMLP, "pointnext": PointNeXt}
    encoder = kinds.get(config.name, PointNet2)(config)
    if config.norm == "layer":
        use_layer_norm(encoder)
    return encoder
