"""The data sets that the settings describe."""

from pathlib import Path

from tercet.common.distributed import World
from tercet.datasets import mesh as meshes
from tercet.datasets.mesh.solids import SolidDataset

from .config import Config


def index_data(config: Config, world: World) -> list[meshes.Index]:
    data = config.data
    return world.on_main(lambda: [meshes.index_folder(Path(folder), data.read, data.split_by) for folder in data.path])


def build_dataset(
    config: Config, split: str, indexes: list[meshes.Index], training: bool = False, limit: int | None = None
) -> meshes.MeshDataset:
    source = meshes.open_source(config.data, split, indexes)
    limit = None if training else config.eval.limit or limit
    if config.task == "complete":
        return SolidDataset(source, config, training, limit)
    return meshes.MeshDataset(source, config, training, limit, shuffled=config.eval.shuffle and not training)
