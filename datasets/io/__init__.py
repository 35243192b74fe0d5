"""Readers and writers for meshes and clouds, shared by all three tasks."""

from tercet.models.geometry.axes import turn_up

from .assets import read_asset
from .cameras import Camera
from .class_names import read_class_names
from .files import find_files, is_junk
from .geometry import Geometry, ReadOptions
from .las import write_las
from .materials import Appearance, Material, Texture
from .read import CLOUD_SUFFIXES, MESH_SUFFIXES, describe, read_geometry
from .textured import write_textured
from .write import write_cloud, write_csv, write_mesh
from .write_asset import write_asset

__all__ = [
    "CLOUD_SUFFIXES",
    "MESH_SUFFIXES",
    "Appearance",
    "Camera",
    "Geometry",
    "Material",
    "ReadOptions",
    "Texture",
    "describe",
    "find_files",
    "is_junk",
    "read_asset",
    "read_class_names",
    "read_geometry",
    "turn_up",
    "write_asset",
    "write_cloud",
    "write_csv",
    "write_las",
    "write_mesh",
    "write_textured",
]
