"""The data sets that the settings describe."""

from functools import partial
from pathlib import Path

from tercet.common.distributed import World
from tercet.datasets import mesh as meshes
from tercet.models.geometry.decimate import decimate
from tercet.models.mesh.examples import fit_unit_cube, make_example
from tercet.models.mesh.images import frame_image
from tercet.models.mesh.sequence.tokenizer import Tokenizer

from .config import Config


def index_data(config: Config, world: World) -> list[meshes.Index]:
    data = config.data
    return world.on_main(lambda: [meshes.index_folder(Path(folder), data.read, data.split_by) for folder in data.path])


def build_dataset(
    config: Config, split: str, indexes: list[meshes.Index], training: bool = False, limit: int | None = None
) -> meshes.MeshDataset:
    model = meshes.ModelSide(
        to_unit=fit_unit_cube,
        decimate=decimate,
        encode=partial(make_example, config=config.model, tokenizer=Tokenizer(config.tokenizer)),
        frame_image=frame_image if config.model.takes_images else None,
    )
    source = meshes.open_source(config.data, split, indexes, decimate)
    limit = None if training else config.eval.limit or limit
    shuffled = config.eval.shuffle and not training
    return meshes.MeshDataset(source, config.data, model, config.seed, training, limit, shuffled)
