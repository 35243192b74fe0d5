"""What a trained model is used for: loading, prediction, inspection, scenes, and their files and pages."""
