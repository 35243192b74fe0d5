"""Artist-like meshes from a cloud or an image, after EdgeRunner (arXiv 2409.18114)."""

from .config import LossConfig, ModelConfig, PredictConfig
from .grid import Frame, Mesh, snap
from .model import MeshModel
from .predictor import MeshPredictor, Result
from .tokenizer import Tokenizer, TokenizerConfig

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
