import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image

from tercet.common.config.schedules import Clock
from tercet.common.errors import DataError
from tercet.datasets.mesh import (
    AugmentConfig,
    DataConfig,
    MeshDataset,
    index,
    index_folder,
    open_source,
    read_image,
)
from tercet.datasets.mesh.config import SampleConfig


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a/train").mkdir(parents=True)
    for suffix in ("obj", "ply", "stl", "off", "glb"):
        trimesh.creation.box([1, 2, 3]).export(tmp_path / f"a/train/box.{suffix}")
    trimesh.creation.icosphere(3).export(tmp_path / "a/train/large.obj")
    return tmp_path / "a"


def source(*folders, **settings):
    config = DataConfig(path=list(map(str, folders)), points=64, **settings)
    return open_source(config, "train", [index_folder(path, config.read) for path in folders])


def test_all_formats_load_and_large_meshes_are_skipped_or_decimated(folder):
    (folder / "train/empty.obj").touch()
    skipping, reducing = source(folder, max_faces=100), source(folder, max_faces=100, oversize="decimate")
    assert [trimesh.Trimesh(*skipping.load(number)).volume for number in range(5)] == pytest.approx([6] * 5)
    assert (skipping.summary()["skipped"], skipping.summary()["unreadable"]) == (1, [str(folder / "train/empty.obj")])
    assert reducing.summary()["decimated"] == 1 and len(reducing.load(6)[1]) == len(reducing.load(6)[1]) == 100
    with pytest.raises(DataError, match="empty.obj"):
        skipping.load(5)


def test_the_index_reads_only_what_changed_and_the_fingerprint_follows_content(folder, monkeypatch, tmp_path):
    before = source(folder).fingerprint()
    assert source(shutil.copytree(folder, tmp_path / "moved")).fingerprint() == before
    read, real = [], index.read_mesh
    monkeypatch.setattr(index, "read_mesh", lambda path, options: read.append(path.name) or real(path, options))
    trimesh.creation.box([1, 2, 4]).export(folder / "train/box.obj")
    assert source(folder).fingerprint() != before and read == ["box.obj"]


def test_folders_mix_by_weight(folder, tmp_path):
    (tmp_path / "b/train").mkdir(parents=True)
    shutil.copy(folder / "train/box.obj", tmp_path / "b/train")
    assert source(folder, tmp_path / "b", weights=[1.0, 3.0]).weights.tolist() == [0.2] * 5 + [3]
    with pytest.raises(DataError, match="1 entries for 2"):
        source(folder, tmp_path / "b", weights=[1.0])


def test_augmentation_is_keyed_scheduled_and_keeps_faces_outwards(folder):
    boxes = source(folder, augmentation=AugmentConfig(shrink=[0, 0, 0.9, 10], tilt=0.5, no_normals=1.0))
    data = MeshDataset(boxes, SampleConfig(data=boxes.config), training=True)
    extents = []
    for step in (0, 10):
        data.update_step(Clock(step))
        extents.append([np.abs(data[epoch, 0].shape.vertices).max() for epoch in range(12)])
    assert extents[0] == pytest.approx([0.95] * 12) and min(extents[1]) < 0.5
    assert np.array_equal(data[3, 1].shape.points, data[3, 1].shape.points) and not np.array_equal(
        data[3, 1].shape.vertices, data[4, 1].shape.vertices
    )
    assert all(
        trimesh.Trimesh(data[epoch, 0].shape.vertices, data[epoch, 0].shape.faces).volume > 0 for epoch in range(12)
    )
    assert data[0, 0].shape.normals is None


def test_shuffling_gives_every_mesh_the_input_of_another():
    config = DataConfig(points=64)
    plain, shuffled = (
        MeshDataset(open_source(config, "val", []), SampleConfig(data=config), False, 6, flag) for flag in (False, True)
    )
    firsts = [[data[0, number].shape.points[0, 0] for number in range(6)] for data in (plain, shuffled)]
    assert sorted(firsts[0]) == sorted(firsts[1]) and all(np.not_equal(*firsts))
    assert np.array_equal(plain[0, 2].shape.vertices, shuffled[0, 2].shape.vertices)


def test_photos_are_turned_upright(tmp_path):
    pixels, exif = np.zeros((2, 3, 3), np.uint8), Image.Exif()
    pixels[0, 0], exif[0x0112] = 255, 6  # to be shown a quarter turn clockwise
    Image.fromarray(pixels).save(tmp_path / "photo.png", exif=exif)
    assert read_image(tmp_path / "photo.png")[..., 0].tolist() == [[0, 255], [0, 0], [0, 0]]
    (tmp_path / "text.png").write_text("no")
    with pytest.raises(DataError, match="text.png"):
        read_image(tmp_path / "text.png")
