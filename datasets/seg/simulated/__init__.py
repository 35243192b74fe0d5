"""Labelled scans made from meshes: objects are set on a surface, and seen by depth cameras."""
