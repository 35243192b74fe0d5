import numpy as np
import pytest
import trimesh

from tercet.common.errors import DataError
from tercet.datasets.seg.scene import DataConfig
from tercet.datasets.seg.simulated.camera import Stage
from tercet.datasets.seg.simulated.config import SimulateConfig
from tercet.datasets.seg.simulated.rooms.catalogue import STUFF, Catalogue, cuboid
from tercet.datasets.seg.simulated.rooms.devices import Rig
from tercet.datasets.seg.simulated.rooms.furnish import furnish
from tercet.datasets.seg.simulated.rooms.plan import Plan
from tercet.datasets.seg.sources import open_source
from tercet.models.geometry.bvh import build_tree, nearest
from tercet.models.geometry.triangles import joined


def rooms(*paths, **settings):
    simulate = SimulateConfig(True, "rooms", ["lidar"], spacing=(0.08, 0.08), scenes=(4, 1, 1), **settings)
    return open_source(DataConfig([*map(str, paths)], simulate=simulate))


def test_furniture_stands_indoors_with_chairs_under_tables_and_screens_on_top():
    tucked = raised = 0
    for seed in range(8):
        plan, pieces = furnish(Catalogue([], 1.0, 0.0), np.random.default_rng(seed))
        boxes = [(one.kind, one.mesh.vertices.min(0), one.mesh.vertices.max(0)) for one in pieces]
        tables = [(low, high) for kind, low, high in boxes if kind == "table"]
        for kind, low, high in boxes:
            if kind in ("chair", "sofa", "bed"):
                assert low[2] == pytest.approx(0) and (low > -0.1).all() and (high[:2] < plan.size + 0.1).all()
            over = [top[2] for bottom, top in tables if (low[:2] < top[:2]).all() and (bottom[:2] < high[:2]).all()]
            tucked += kind == "chair" and bool(over)
            raised += kind == "screen" and any(abs(low[2] - top) < 0.01 for top in over)
    assert tucked > 3 and raised > 1


@pytest.mark.parametrize("device", ["walk", "headset", "view", "lidar"])
def test_a_device_puts_points_on_what_they_stand_for_and_a_headset_misses_a_thin_pole(device):
    plan = Plan(np.array([2.6, 2.6]), rng := np.random.default_rng(1))
    things = [cuboid("cabinet", 0.8, 0.6, 0.9).moved(1.3, 1.3), cuboid("lamp", 0.02, 0.02, 0.7).moved(1.3, 1.3, 1.1)]
    plan.tops[14:40, 14:40] = 1.5
    pieces = things + plan.shell(rng)
    first_faces = np.cumsum([0, *(len(piece.mesh.faces) for piece in pieces)])
    stage = Stage(joined([piece.mesh for piece in pieces]), first_faces, None, np.full(len(pieces), -9.0))
    points, faces = getattr(Rig(stage, plan, 0.05, 0.002, rng), device)()
    owners = stage.owners(faces)
    for number in (0, 2):  # the cabinet and the floor
        distances = nearest(build_tree(pieces[number].mesh), points[owners == number]).distances
        assert len(distances) > 100 and np.median(distances) < 0.03
    on_pole = (np.abs(points - (1.3, 1.3, 1.5)) < (0.1, 0.1, 0.25)).all(1).sum()
    assert {"headset": on_pole == 0, "lidar": on_pole > 5}.get(device, True)


def test_class_folders_join_the_usual_classes_at_their_true_size(tmp_path):
    (tmp_path / "safe").mkdir()
    trimesh.creation.box([60, 130, 50]).export(tmp_path / "safe/a.stl")
    with pytest.raises(DataError, match="true size; set data.simulate.scale"):
        rooms(tmp_path)
    source = rooms(tmp_path, scale=0.01, stretch=0)
    assert source.classes.names[:4] == [*STUFF, "chair"] and source.classes.names[-1] == "safe"
    scenes = [entry.read() for entry in source.splits["train"]]
    heights = np.concatenate([scene.points[scene.labels == len(source.classes.names) - 1, 2] for scene in scenes])
    assert heights.max() == pytest.approx(1.3, abs=0.03)
    np.testing.assert_array_equal(source.splits["train"][0].read().points, scenes[0].points)

    trimesh.creation.box([60, 130, 50]).export(tmp_path / "loose.stl")
    with pytest.raises(DataError, match="loose.stl: lies in no class folder"):
        rooms(tmp_path, scale=0.01)
