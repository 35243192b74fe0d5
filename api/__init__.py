"""What a trained model is used for: loading, prediction, inspection, scenes, and their files and pages."""

from .load import load_predictor

__all__ = ["load_predictor"]
