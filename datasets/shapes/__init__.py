"""Seeded low-poly shapes with class and part labels: the built-in data of all three tasks."""

from .catalogue import CLASSES, PARTS, Shape, make_shape

__all__ = ["CLASSES", "PARTS", "Shape", "make_shape"]
