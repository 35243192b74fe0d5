"""Labelled scenes: a user's folder, ScanNet, S3DIS or built-in rooms, and their augmentation. All come out z-up."""
