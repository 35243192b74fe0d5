"""Names of objects and of their parts, from a trained model."""
