"""A result beside its truth, as files to open and as a picture."""

from pathlib import Path

import numpy as np
from PIL import Image

from ..io import write_mesh
from ..render import render_mesh, render_points, save_sheet
from .dataset import Shape

SIZE = 256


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
