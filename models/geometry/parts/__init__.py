"""Authored assets: parts that keep their names, places, UVs and materials while they lose faces."""
