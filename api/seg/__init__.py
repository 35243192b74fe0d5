"""The objects of a scene, from a trained model."""
