"""The figures that are shown of a result: its scores beside a baseline's, and what it costs as a sequence."""

import time
from typing import Any

import numpy as np

from tercet.models.geometry.triangles import Mesh, convex_hull

from .examples import Shape
from .metrics import compare, score_against
from .predictor import MeshPredictor
from .result import Result
from .routes import ROUTES
from .sequence.grid import Frame, grid_to_unit, snap
from .sequence.tokenizer import Tokenizer
from .sequence.walk import walk


def predict_shape(predictor: MeshPredictor, shape: Shape) -> Result:
    if shape.around is None:
        return predictor.generate(shape.points, shape.normals, shape.image, shape.seed)
    return predictor.predict(shape.points, up="y", seed=shape.seed, **vars(shape.around))


def generate_and_score(predictor: MeshPredictor, shape: Shape) -> dict[str, float]:
    began = time.perf_counter()
    result = predict_shape(predictor, shape)
    record = {"completed": float(result.completed), "seconds": time.perf_counter() - began}
    record |= {f"route_{route}": float(result.route.endswith(route)) for route in ROUTES}
    truth = Mesh(shape.vertices, shape.faces)
    baselines = {"hull_": hull_of(shape)}
    if shape.around is None:  # a completion run is not judged by the decoder
        baselines["raw_"] = result.raw
    for prefix, mesh in baselines.items():
        record |= {prefix + name: value for name, value in compare(mesh, truth).items()}
    return score_against(result.mesh, truth, None if shape.around is None else shape.points) | record


def hull_of(shape: Shape) -> Mesh:
    """The baseline: the convex hull of the input, dropped to the support where that is known."""
    if shape.around is None or shape.around.support is None:
        return convex_hull(shape.points)
    return convex_hull(np.concatenate([shape.points, shape.points * (1, 0, 1) + (0, shape.around.support, 0)]))


def baseline_table(scores: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """A header and rows, from the means of `generate_and_score`."""
    columns = ("chamfer", "hausdorff", "normal_consistency", "faces", "watertight", "crossing", "inward")
    methods = {"Tercet": "", "the decoder, untouched": "raw_", "convex hull of the input": "hull_"}
    return ["", *columns], [
        [name, *(scores["intervals"].get(prefix + key) for key in columns)]
        for name, prefix in methods.items()
        if f"{prefix}chamfer" in scores
    ]


def chamfer_beside_hull(made: Mesh, shape: Shape) -> list[float]:
    return [compare(mesh, Mesh(shape.vertices, shape.faces))["chamfer"] for mesh in (made, hull_of(shape))]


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
