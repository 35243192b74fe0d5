"""Quads in edge loops: a coarse layout along a cross field, divided and fitted, and mirrored if the shape is."""
