"""Meshes to train the generator on."""

from .config import AugmentConfig, DataConfig
from .dataset import MeshDataset
from .index import Index, index_folder, read_mesh
from .photos import IMAGE_SUFFIXES, read_image
from .samples import save_sample_files
from .sources import open_source

__all__ = [
    "IMAGE_SUFFIXES",
    "AugmentConfig",
    "DataConfig",
    "Index",
    "MeshDataset",
    "index_folder",
    "open_source",
    "read_image",
    "read_mesh",
    "save_sample_files",
]
