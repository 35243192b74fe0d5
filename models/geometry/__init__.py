"""Geometry that the three tasks share: arrays in, arrays out, no network."""
