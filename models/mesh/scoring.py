"""The figures that are shown of a result: its scores beside a baseline's, and what it costs as a sequence."""

import time
from dataclasses import replace
from typing import Any

from tercet.models.geometry.triangles import Mesh, convex_hull

from .metrics import compare, score_against
from .model import MeshModel
from .predictor import MeshPredictor
from .routes import ROUTES
from .sequence.grid import Frame, grid_to_unit, snap
from .sequence.tokenizer import Tokenizer
from .sequence.walk import walk


def generate_and_score(predictor: MeshPredictor, shape: Any) -> dict[str, float]:
    """`shape` is a data set's: the true mesh, and the cloud or image that was made of it."""
    began = time.perf_counter()
    result = predictor.generate(shape.points, shape.normals, shape.image, shape.seed)
    record = {"completed": float(result.completed), "seconds": time.perf_counter() - began}
    record |= {f"route_{route}": float(result.route == route) for route in ROUTES}
    truth = Mesh(shape.vertices, shape.faces)
    for prefix, mesh in (("raw_", result.raw), ("hull_", convex_hull(shape.points))):
        record |= {prefix + name: value for name, value in compare(mesh, truth).items()}
    return score_against(result.mesh, truth) | record


def baseline_table(scores: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """A header and rows, from the means of `generate_and_score`."""
    columns = ("chamfer", "hausdorff", "normal_consistency", "faces", "watertight", "crossing", "inward")
    methods = {"Tercet": "", "the decoder, untouched": "raw_", "convex hull of the input": "hull_"}
    return ["", *columns], [
        [name, *(scores["intervals"].get(prefix + key) for key in columns)] for name, prefix in methods.items()
    ]


def chamfer_beside_hull(made: Mesh, shape: Any) -> list[float]:
    return [compare(mesh, Mesh(shape.vertices, shape.faces))["chamfer"] for mesh in (made, convex_hull(shape.points))]


def round_trip(given: Mesh, tokenizer: Tokenizer, decoder: str) -> tuple[dict[str, int], Mesh]:
    """A mesh's faces, tokens and decoder passes, and the mesh that its tokens decode to."""
    frame = Frame.around(given.vertices[given.faces.ravel()])
    mesh = snap(frame.to_unit(given.vertices), given.faces, tokenizer.bins)
    tokens = tokenizer.encode(mesh)
    cells, faces = tokenizer.decode(tokens)
    counts = {
        "faces": len(mesh.faces),
        "tokens": len(tokens),
        "steps": len(walk(mesh) if decoder == "face" else tokens),
    }
    return counts, Mesh(frame.to_own(grid_to_unit(cells, tokenizer.bins)), faces)


def build_predictor(model: MeshModel, config: Any, stop: Any = None, **changes: Any) -> MeshPredictor:
    """`config` is the script's, and `stop` a training run's signals."""
    if stop:  # a run is judged by what its own decoder makes
        changes |= {"route": "decoder", "closed": False, "quads": False}
    settings = replace(config.predict, **changes)
    predictor = MeshPredictor(model, settings, config.data.points, config.data.image_size, config.seed, config.data.up)
    if stop:
        predictor.interrupted = lambda: bool(stop.reason())
    return predictor
