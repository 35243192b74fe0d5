"""`tercet scene`: the three models in turn, from a scan to named, closed, textured objects."""

from .maker import SceneMaker
from .result import Scene, SceneObject

__all__ = ["Scene", "SceneMaker", "SceneObject"]
