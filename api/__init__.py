"""What exists only as `tercet.*`: here common/, models/ and datasets/ meet outside a script."""

from .load import load_predictor

__all__ = ["load_predictor"]
