"""Artist-like meshes from a cloud or an image, after EdgeRunner (arXiv 2409.18114)."""

from tercet.models.geometry.triangles import Mesh

from .config import LossConfig, ModelConfig, PredictConfig
from .model import MeshModel
from .predictor import MeshPredictor, Result
from .sequence.grid import Frame, snap
from .sequence.tokenizer import Tokenizer, TokenizerConfig

__all__ = [
    "Frame",
    "LossConfig",
    "Mesh",
    "MeshModel",
    "MeshPredictor",
    "ModelConfig",
    "PredictConfig",
    "Result",
    "Tokenizer",
    "TokenizerConfig",
    "snap",
]
