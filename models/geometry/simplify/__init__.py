"""Fewer faces and a closer fit, by edits that keep a mesh sound."""
