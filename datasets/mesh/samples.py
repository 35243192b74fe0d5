"""A result beside its truth, as files to open and as a picture."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tercet.datasets.io import write_mesh
from tercet.datasets.render import render_mesh, render_points, save_sheet
from tercet.models.mesh.examples import Shape

from .dataset import MeshDataset

SIZE = 256


def shapes_to_show(dataset: MeshDataset, count: int, rank: int, ranks: int) -> Iterator[tuple[int, Shape]]:
    """This rank's share of `count` shapes, evenly spaced through the data set."""
    chosen = np.unique(np.linspace(0, len(dataset) - 1, count).astype(int))
    for index in chosen[rank::ranks].tolist() if rank < ranks else []:
        try:
            yield index, dataset[0, index].shape
        except ValueError as error:
            if not hasattr(error, "exit_status"):  # else the evaluation names it
                raise


def gallery_row(
    shape: Shape, vertices: np.ndarray, faces: np.ndarray, chamfer: float, hull: float
) -> list[dict[str, Any]]:
    result = f"result: {len(faces)} faces, chamfer {chamfer:.2%} (convex hull {hull:.2%})"
    return [
        {"caption": Path(shape.name).name, "points": shape.points[:4096], "image": shape.image},
        {"caption": f"truth: {len(shape.faces)} faces", "points": shape.vertices, "faces": shape.faces},
        {"caption": result, "points": vertices, "faces": faces},
    ]


def save_sample_files(folder: Path, number: int, shape: Shape, vertices: np.ndarray, faces: np.ndarray) -> None:
    stem = f"{number}-{Path(shape.name).stem[:100]}"
    if shape.image is None:
        pictures = [render_points(shape.points, size=SIZE)]
    else:
        pictures = [np.asarray(Image.fromarray(shape.image).resize((SIZE, SIZE)))]
    for kind, mesh in (("truth", (shape.vertices, shape.faces)), ("result", (vertices, faces))):
        if len(mesh[1]):
            write_mesh(folder / f"{stem}.{kind}.obj", *mesh)
            pictures.append(render_mesh(*mesh, size=SIZE, wireframe=True))
    save_sheet(folder / f"{stem}.png", [pictures], ["input", "truth", "result"][: len(pictures)])
