import numpy as np
import pytest

from tercet.models.mesh import Mesh, metrics


def test_scores_worked_by_hand():
    square = Mesh(np.array([[0, 0, 0], [3, 0, 0], [3, 4, 0], [0, 4, 0.0]]), np.array([[0, 1, 2], [0, 2, 3]]))
    scores = metrics.compare(Mesh(square.vertices + [0, 0, 0.5], square.faces), square)
    assert scores == pytest.approx(
        {
            "chamfer": 0.1,
            "hausdorff": 0.1,
            "normal_consistency": 1,
            "faces": 2,
            "watertight": 0,
            "crossing": 0,
            "inward": 0,
        }
    )
    # Half of the truth is missing; its points lie a third of the height, 2.4, from the diagonal.
    assert metrics.compare(Mesh(square.vertices, square.faces[:1]), square)["chamfer"] == pytest.approx(0.04, rel=0.02)
    assert metrics.compare(Mesh(square.vertices, square.faces[:0]), square)["chamfer"] == 1
