import numpy as np
import pytest
import trimesh
from scipy.spatial import cKDTree

from tercet.common.errors import DataError
from tercet.datasets.io import write_cloud
from tercet.datasets.seg.attached import regrow
from tercet.datasets.seg.augment import cut, focus
from tercet.datasets.seg.scene import DataConfig, Scene
from tercet.datasets.seg.simulated.compose import compose
from tercet.datasets.seg.simulated.config import SimulateConfig
from tercet.datasets.seg.simulated.library import Library, list_meshes
from tercet.datasets.seg.sources import open_source
from tercet.datasets.seg.survey import survey
from tercet.models.geometry.components import euclidean_clusters
from tercet.models.geometry.resting import resting_poses

SIDES = np.array([0.1, 0.2, 0.05])


@pytest.fixture
def meshes(tmp_path):
    red = trimesh.creation.box(SIDES)
    red.visual.vertex_colors = np.tile([255, 0, 0, 255], (8, 1))
    for name, mesh in {"box/a.ply": red, "can/b.stl": trimesh.creation.cylinder(0.04, 0.15)}.items():
        (tmp_path / "meshes" / name).parent.mkdir(parents=True)
        mesh.export(tmp_path / "meshes" / name)
    return tmp_path / "meshes"


def boxes(meshes, seed, **settings):
    library = Library([[(file, 1) for file in list_meshes(meshes / "box", [])]])
    return compose(library, SimulateConfig(size=None, **settings), np.random.default_rng(seed))


def source(*paths, val=(), **settings):
    simulate = SimulateConfig(enabled=True, scenes=(4, 2, 2), **settings)
    return open_source(DataConfig([*map(str, paths)], val=[*map(str, val)], simulate=simulate))


def depth_inside(points, box):
    """Of a box of SIDES; negative outside."""
    local = (points - box.offset) @ np.linalg.inv(box.matrix)
    low, high = box.prop.vertices.min(0), box.prop.vertices.max(0)
    return np.minimum(local - low, high - local).min(1) * SIDES.max()


def test_a_box_rests_on_each_side_as_often_as_that_fills_the_view_from_its_centre():
    downs, chances = resting_poses(trimesh.creation.box(SIDES).vertices)
    a, b, c = SIDES
    assert np.abs(downs).max(1) == pytest.approx(1)
    expected = 2 * np.arcsin(a * b / np.hypot(a, c) / np.hypot(b, c)) / np.pi
    assert chances[np.abs(downs[:, 2]) > 0.9].sum() == pytest.approx(expected)


def test_a_body_does_not_rest_on_a_side_that_it_overhangs():
    leaning = trimesh.creation.box([1, 1, 1]).vertices @ [[1, 0, 0], [0, 1, 0], [6, 0, 4]]
    assert np.abs(resting_poses(leaning)[0][:, 2]).max() < 0.9


@pytest.mark.parametrize("seed", range(6))
def test_a_perfect_camera_sees_true_surfaces_of_objects_that_do_not_enter_each_other(meshes, seed):
    scene, objects, cameras = boxes(meshes, seed, noise=0, views=(1, 1), objects=(5, 8))
    assert np.abs(scene.points[scene.instances < 0, 2]).max() < 1e-9 and (scene.labels == (scene.instances >= 0)).all()
    for number, box in enumerate(objects):
        assert np.linalg.norm(box.matrix, axis=1) == pytest.approx(0.2) and box.vertices[:, 2].min() > -1e-3
        assert np.abs(depth_inside(scene.points[scene.instances == number], box)).max(initial=0) < 1e-6
        assert depth_inside(scene.points, box).max() < 0.012
        for share in np.linspace(0.005, 0.5, 40):  # and nothing that is hidden behind one
            assert depth_inside(scene.points + share * (cameras[0] - scene.points), box).max() < 1e-6


@pytest.mark.parametrize("touching, stacked", [(0, 0), (1, 0), (0, 1)])
def test_objects_stand_apart_touch_or_are_stacked_as_asked(meshes, touching, stacked):
    gaps, lifted = [], []
    for seed in range(10):
        first, second = boxes(meshes, seed, objects=(2, 2), touching=touching, stacked=stacked, upright=0).objects
        surfaces = [
            trimesh.sample.sample_surface(trimesh.Trimesh(one.vertices, one.prop.faces), 4000, seed=0)[0]
            for one in (first, second)
        ]
        gaps.append(cKDTree(surfaces[0]).query(surfaces[1], distance_upper_bound=0.02)[0].min())
        lifted.append(second.vertices[:, 2].min() > 0.01)
    assert (np.median(gaps) < 0.012) == bool(touching or stacked) and (np.mean(lifted) > 0.3) == bool(stacked)


@pytest.mark.parametrize("surface", ["table", "floor", "bin"])
def test_a_seed_gives_one_noisy_scene_with_objects_of_the_stated_size(surface):
    config = SimulateConfig(surface=[surface], size=(1, 2), objects=(4, 4))
    one, two = (compose(Library(), config, np.random.default_rng(3)) for _ in range(2))
    assert (one.scene.points == two.scene.points).all() and 0 <= one.scene.colors.min() < one.scene.colors.max() <= 1
    for placed in one.objects:
        assert 1 <= (np.ptp(placed.prop.vertices, axis=0) * np.linalg.norm(placed.matrix, axis=1)).max() <= 2.001
    heights = one.scene.points[one.scene.labels == 0, 2]
    assert 1e-3 < np.median(np.abs(heights)) < 0.05 and (surface != "bin" or heights.max() > 0.5)


def test_folders_give_classes_and_colour_comes_only_from_meshes_that_have_it(meshes):
    (meshes / "box/broken.obj").write_text("f 1 2 3\n")
    found = source(meshes)
    assert found.classes[:2] == (["table", "box", "can"], [True, False, False])
    assert any("broken.obj" in note for note in found.notes)
    scenes = [entry.read() for entry in found.splits["train"]]
    assert set(np.concatenate([scene.labels for scene in scenes])) >= {0, 1, 2} and scenes[0].colors is not None
    assert source(meshes, classes=False).classes.names == source(meshes / "can").classes.names == ["table", "object"]
    assert source(meshes / "can").splits["val"][0].read().colors is None

    true, large = (source(meshes / "box", size=None, scale=scale).splits["val"][0] for scale in (1, 1000))
    assert np.ptp(large.read().points) == pytest.approx(1000 * np.ptp(true.read().points), rel=0.05)
    assert true.content() != large.content()

    trimesh.creation.cylinder(0.05, 0.15).export(meshes / "can/b.stl")  # or a cache would serve the old scenes
    assert source(meshes).splits["train"][0].content() != found.splits["train"][0].content()


def test_meshes_join_labelled_scans_and_either_can_validate(meshes, tmp_path):
    scans = tmp_path / "scans"
    for split in ("train", "val", "test"):
        write_cloud(
            scans / split / "a.ply", np.eye(3), None, {"label": np.array([0, 1, 1]), "instance": np.zeros(3, int)}
        )
    (scans / "classes.txt").write_text("thing\ndesk stuff\n")
    mixed = source(meshes, scans)
    assert [len(mixed.splits[split]) for split in ("train", "val", "test")] == [5, 3, 1] and mixed.simulated == 4
    scene = mixed.splits["train"][-1].read()
    assert set(scene.labels[scene.instances >= 0]) == {0} and np.median(scene.labels) == 1
    harder = open_source(DataConfig(str(scans), val=[str(meshes)]))
    assert (len(harder.splits["train"]), len(harder.splits["val"])) == (1, 31)

    with pytest.raises(DataError, match="thing"):
        source(meshes, val=[scans])
    (scans / "classes.txt").write_text("object\ntable stuff\n")
    assert source(meshes, val=[scans], classes=False).splits["val"][-1].name == "scans/val/a.ply"
    with pytest.raises(DataError, match="seg/simulated"):
        open_source(DataConfig(str(meshes)))


def test_leaves_are_known_to_be_attached_and_stay_on_their_stem():
    along, rng = np.linspace(0, 1, 200), np.random.default_rng(0)
    leaves = [
        np.stack([0.02 + 0.4 * along, 0 * along, z + 0.1 * along], 1) * (side, 1, 1)
        for z, side in ((0.4, 1), (0.7, -1), (0.9, 1))
    ]
    points = np.concatenate([np.outer(along, [0, 0, 1]), *leaves]) + rng.normal(0, 0.002, (800, 3))
    instances = np.repeat([-1, 0, 1, 2], 200)
    plant = Scene(points, np.zeros((800, 3)), (instances >= 0) * 1, instances, None, np.arange(800))
    assert survey(iter([plant]))["aloft"] == 1
    assert survey(compose(Library(), SimulateConfig(), rng).scene for _ in range(3))["aloft"] < 0.5
    rng = np.random.default_rng(1)
    grown = [regrow(plant, [plant], 3, 0.4, rng) for _ in range(60)]
    assert max(scene.instances.max() for scene in grown) > 2 and max(scene.points[:, 1].max() for scene in grown) > 0.3
    for scene in grown:
        for number in set(scene.instances) - {-1}:
            assert np.linalg.norm(scene.points[scene.instances == number, :2], axis=1).min() < 0.04


def test_a_cut_parts_an_object_and_focus_keeps_every_object_and_the_ground_beside_it():
    rng, instances = np.random.default_rng(0), np.repeat([-1, 0], 3000)
    points = np.vstack([rng.uniform(-1, 1, (3000, 3)) * (1, 1, 0), rng.uniform(0, 1, (3000, 3)) * (0.3, 0.1, 0)])
    scene = Scene(points, None, instances + 1, instances)
    for _ in range(5):
        parted = cut(scene, 1, rng)
        assert np.sort(np.bincount(euclidean_clusters(parted.points[parted.instances == 0], 0.009)))[-2] > 100
    near = focus(scene, 0.05)
    gaps = cKDTree(points[3000:]).query(points[:3000])[0]
    assert (near.instances == 0).sum() == 3000 and (gaps < 0.05).sum() <= len(near.points) - 3000 <= (gaps < 0.15).sum()


def test_meshes_that_were_trained_on_are_never_the_test_split(meshes):
    assert [len(entries) for entries in source(meshes).splits.values()] == [4, 2, 0]
    (meshes / "test/can").mkdir(parents=True)
    trimesh.creation.cylinder(0.03, 0.1).export(meshes / "test/can/c.stl")
    assert set(source(meshes).splits["test"][0].read().labels) - {-1} == {0, 2}


@pytest.mark.parametrize("surface", ["table", "floor", "bin", "box", "shelf"])
def test_in_a_room_objects_stand_on_a_level_support_and_the_rest_is_background(surface):
    config, seen = SimulateConfig(surface=[surface], room=1, noise=0, objects=(3, 3), stacked=0), set()
    for seed in range(4):
        scene, objects, _ = compose(Library(background_label=2), config, np.random.default_rng(seed))
        seen |= set(scene.labels)
        heights = scene.points[scene.labels == 0, 2]
        assert np.abs(heights).min() < 1e-6 and len(np.unique(heights.round(5))) < 12
        assert abs(objects[0].vertices[:, 2].min()) < 0.003 and ((scene.labels == 1) == (scene.instances >= 0)).all()
    assert seen == {0, 1, 2}
