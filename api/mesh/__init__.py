"""Meshes from a trained model."""
