"""How close a generated mesh is to its truth."""

import numpy as np

from tercet.models.geometry.closing.soundness import crossing_share, inward_share, outer_points
from tercet.models.geometry.distances import SAMPLES, distances_to
from tercet.models.geometry.triangles import Mesh, face_normals, has_surface, is_watertight, spread_points
from tercet.models.geometry.triangles import convex_hull as convex_hull  # the baseline that these scores stand beside

from .features import feature_scores


def compare(result: Mesh, truth: Mesh) -> dict[str, float]:
    """Distances are shares of the truth's box diagonal. A result with no surface is one diagonal away."""
    scores = {"chamfer": 1.0, "hausdorff": 1.0, "normal_consistency": 0.0}
    if has_surface(result):
        diagonal = np.linalg.norm(np.ptp(truth.vertices[truth.faces].reshape(-1, 3), axis=0))
        distances = []
        agreements = []
        for source, target in ((result, truth), (truth, result)):
            points, normals = spread_points(source, SAMPLES)
            theirs = face_normals(target)
            solid = theirs.any(1)
            away, nearest = distances_to(Mesh(target.vertices, target.faces[solid]), points)
            theirs = theirs[solid][nearest]
            distances.append(away / diagonal)
            agreements.append(np.abs((normals * theirs).sum(1)) / np.linalg.norm(theirs, axis=1))
        scores = {
            "chamfer": np.mean(distances),
            "hausdorff": np.max(distances),
            "normal_consistency": np.mean(agreements),
        }
    counts = {"faces": len(result.faces), "watertight": is_watertight(result)}
    flaws = {"crossing": crossing_share(result), "inward": inward_share(result)}
    return {name: float(value) for name, value in (scores | counts | flaws).items()}


def summarize(records: list[dict[str, float]]) -> dict[str, float]:
    """Means over meshes; the median for the ratio of face counts, and watertightness where the truth has it."""
    if not records:
        return {}
    scores = {name: float(np.mean([record[name] for record in records])) for name in records[0]}
    scores["face_ratio"] = float(np.median([record["face_ratio"] for record in records]))
    closed = [record for record in records if record["truth_watertight"]]
    for name in ("watertight", "raw_watertight"):
        if closed and name in scores:
            scores[f"{name}_where_truth_is"] = float(np.mean([record[name] for record in closed]))
    return scores


def score_against(result: Mesh, truth: Mesh, seen: np.ndarray | None = None) -> dict[str, float]:
    """`seen` are the points of a partial input: corners and creases count only near them."""
    scores = compare(result, truth) | feature_scores(result, truth, seen)
    scores["outer_chamfer"] = outer_distances(result, truth)[0]
    scores["face_ratio"] = len(result.faces) / len(truth.faces)
    scores["truth_watertight"] = float(is_watertight(truth))
    return scores


def outer_distances(result: Mesh, truth: Mesh, count: int = SAMPLES) -> tuple[float, float]:
    """Chamfer and Hausdorff distance over the truth's diagonal, leaving out what each mesh hides inside itself."""
    if not has_surface(result):
        return 1.0, 1.0
    diagonal = np.linalg.norm(np.ptp(truth.vertices[truth.faces].reshape(-1, 3), axis=0))
    there, back = (distances_to(b, outer_points(a, count)[0])[0] for a, b in ((result, truth), (truth, result)))
    return float((there.mean() + back.mean()) / 2 / diagonal), float(max(there.max(), back.max()) / diagonal)
