import json

import numpy as np
import pytest
import torch
from plyfile import PlyData, PlyElement

from tercet.common.errors import DataError
from tercet.datasets.seg import scannet
from tercet.datasets.seg.dataset import open_source
from tercet.datasets.seg.predictions import find_predictions, read_prediction
from tercet.datasets.seg.scene import DataConfig
from tercet.models.seg.config import Classes

POINTS = np.random.default_rng(0).random((6, 3)).astype(np.float32)
COLORS = np.arange(18, dtype=np.uint8).reshape(6, 3) * 10
FACES = np.array([[0, 1, 2], [3, 4, 5]])


def write_ply(path, faces=None, **fields):
    columns = dict(zip(["x", "y", "z", "red", "green", "blue"], [*POINTS.T, *COLORS.T], strict=True))
    columns |= {name: np.array(values, np.int32) for name, values in fields.items()}
    elements = [PlyElement.describe(np.rec.fromarrays(list(columns.values()), names=list(columns)), "vertex")]
    if faces is not None:
        elements.append(PlyElement.describe(np.array([(f,) for f in faces], [("vertex_indices", "i4", 3)]), "face"))
    path.parent.mkdir(parents=True, exist_ok=True)
    PlyData(elements).write(str(path))


def first(root, split="train", trained=None, **options):
    source = open_source(DataConfig(str(root), **options), trained)
    return source, source.splits[split][0].read()


def test_any_integers_without_a_class_list(tmp_path):
    write_ply(tmp_path / "train/a.ply", label=[700, 700, -5, -5, 9, -1], instance=[40, 3, 3, 3, -1, 8])
    source, scene = first(tmp_path)
    assert source.classes == (["-5", "9", "700"], [False, True, False], [-5, 9, 700])
    assert scene.labels.tolist() == [2, 2, 0, 0, 1, -1]
    assert scene.instances.tolist() == [2, 1, 0, 0, -1, -1]  # id 3 is two objects, as it has two classes


def test_class_lines_are_matched_by_position_order_or_setting(tmp_path):
    (tmp_path / "classes.txt").write_bytes(b"\xef\xbb\xbfground stuff\r\nno\r\n=A1\r\n")
    write_ply(tmp_path / "train/a.ply", label=[0, 0, 2, 2, 2, 2], instance=[5, 5, 1, 1, 2, 2])
    source, scene = first(tmp_path)
    assert source.classes.names == ["ground", "no", "=A1"] and scene.instances.tolist() == [-1, -1, 0, 0, 1, 1]
    write_ply(tmp_path / "train/a.ply", label=[2, 2, 5, 5, 6, 6], instance=[0] * 6)
    source, scene = first(tmp_path)
    assert scene.labels.tolist() == [0, 0, 1, 1, 2, 2] and "5 = no" in source.notes[0]
    assert first(tmp_path, label_ids=[6, 2, 5])[1].labels.tolist() == [1, 1, 2, 2, 0, 0]
    write_ply(tmp_path / "train/b.ply", label=[0] * 6)
    with pytest.raises(DataError, match="data.label_ids"):
        first(tmp_path)
    assert first(tmp_path, ignore_labels=[0])[0].classes.ids == [2, 5, 6]


def test_instance_zero_may_mean_none(tmp_path):
    write_ply(tmp_path / "train/a.ply", label=[2, 2, 5, 5, 5, 5], treeID=[0, 0, 0, 1, 2, 2])
    assert first(tmp_path)[1].instances.tolist() == [-1, -1, 0, 1, 2, 2]
    assert first(tmp_path, no_instance=0)[1].instances.tolist() == [-1, -1, -1, 0, 1, 1]


def test_without_instances_every_class_is_stuff(tmp_path):
    write_ply(tmp_path / "train/a.ply", label=[0, 0, 0, 1, 1, 1])
    (tmp_path / "classes.txt").write_text("floor stuff\nchair\n")
    assert first(tmp_path)[0].classes.stuff == [True, True]


def test_a_models_classes_are_matched_by_name(tmp_path):
    write_ply(tmp_path / "train/a.ply", label=[0, 0, 0, 1, 1, 1], instance=[0] * 6)
    (tmp_path / "classes.txt").write_text("chair\nfloor stuff\n")
    trained = Classes(["floor", "lamp", "chair"], [True, False, False], [0, 1, 2])
    assert first(tmp_path, trained=trained)[1].labels.tolist() == [2, 2, 2, 0, 0, 0]
    with pytest.raises(DataError, match="chair"):
        first(tmp_path, trained=Classes(["floor"], [True], [0]))


def test_unit_and_up_axis(tmp_path):
    write_ply(tmp_path / "train/a.ply", label=[0] * 6)
    np.testing.assert_allclose(first(tmp_path, up="y", scale=2)[1].points, POINTS[:, [0, 2, 1]] * (2, -2, 2))


def test_a_scene_without_labels_is_named(tmp_path):
    write_ply(tmp_path / "train/a.ply")
    with pytest.raises(DataError, match="a.ply.*label"):
        first(tmp_path)


@pytest.mark.parametrize("with_table", [True, False])
def test_scannet_as_released(tmp_path, with_table):
    base = tmp_path / "scans/scene0217_00/scene0217_00"
    write_ply(base.with_name(f"{base.name}_vh_clean_2.ply"), FACES)
    write_ply(base.with_name(f"{base.name}_vh_clean_2.labels.ply"), FACES, label=[1, 5, 5, 24, 40, 0])
    base.with_name(f"{base.name}_vh_clean_2.0.010000.segs.json").write_text('{"segIndices": [90, 4, 7, 33, 2, 1]}')
    objects = {"wall": [90], "office chair": [4, 7], "fridge": [33], "toy": [2]}
    groups = [{"label": label, "segments": segments} for label, segments in objects.items()] * 2
    base.with_name(f"{base.name}.aggregation.json").write_text(json.dumps({"segGroups": groups}))
    (tmp_path / "scannetv2_val.txt").write_text("scene0217_00\n")
    if with_table:
        rows = "id\traw_category\tnyu40id\n1\twall\t1\n2\toffice chair\t5\n3\tfridge\t24\n4\ttoy\t40\n"
        (tmp_path / "scannetv2-labels.combined.tsv").write_text(rows)
    write_ply(tmp_path / "scans_test/scene0707_00/scene0707_00_vh_clean_2.ply", FACES)
    _, scene = first(tmp_path, "val")
    assert scene.labels.tolist() == [0, 4, 4, 14, -1, -1] and scene.instances.tolist() == [-1, 0, 0, 1, -1, -1]
    assert scene.superpoints.tolist() == [90, 4, 7, 33, 2, 1]
    assert (first(tmp_path, "test")[1].labels == -1).all()


@pytest.mark.parametrize("layout", ["pointgroup", "sstnet", "pointcept"])
def test_scannet_preprocessed(tmp_path, layout):
    labels, instances = np.array([0.0, 4, 4, 19, -100, -100]), np.array([-100.0, 1, 1, 2, 0, -100])
    folder, rgb = tmp_path / "train/scene0000_00", COLORS / 127.5 - 1
    folder.mkdir(parents=True)
    if layout == "pointcept":
        arrays = {"coord": POINTS, "color": COLORS, "segment20": labels.clip(-1), "instance": [7, 1, 1, 2, 0, -1]}
        for name, values in arrays.items():
            np.save(folder / name, values)
    else:
        content = (POINTS, rgb, labels, instances)
        if layout == "sstnet":
            content = (POINTS, rgb, FACES, labels, instances, np.zeros(3), folder.name)
        torch.save(content, f"{folder}_inst_nostuff.pth")
    source, scene = first(tmp_path)
    assert source.layout == "scannet" and (scene.faces is not None) == (layout == "sstnet")
    assert scene.labels.tolist() == [0, 4, 4, 19, -1, -1] and scene.instances.tolist() == [-1, 0, 0, 1, -1, -1]
    np.testing.assert_allclose(scene.colors * 255, COLORS, atol=1e-3)


def test_s3dis_as_released_with_its_damaged_rows(tmp_path):
    folder = tmp_path / "Stanford3dDataset_v1.2/Area_5/office_19/Annotations"
    folder.mkdir(parents=True)
    (folder / "ceiling_1.txt").write_bytes(b"22.350 6.692 3.048 185\x13187 182\n1 2 3 103.0\x100000 0 0\n")
    (folder / "stairs_1.txt").write_text("0 0 0 0 0 255\n\n")
    (folder / ".DS_Store").write_text("junk")
    source, scene = first(tmp_path, "test")
    assert source.splits["test"][0].name == "Area_5_office_19"
    assert (scene.colors * 255).round().tolist() == [[185, 187, 182], [103, 0, 0], [0, 0, 255]]
    assert scene.labels.tolist() == [0, 0, 12] and scene.instances.tolist() == [0, 0, 1]


def test_s3dis_preprocessed_in_either_class_order(tmp_path):
    labels = np.array([7, 8, 9, 10, 0, 12])
    torch.save((POINTS, COLORS / 127.5 - 1, labels, np.arange(1, 7), 3, "office"), tmp_path / "Area_5_office_1.pth")
    (tmp_path / "Area_2/hall").mkdir(parents=True)
    for name, values in {"coord": POINTS, "color": COLORS, "segment": labels[:, None], "instance": labels}.items():
        np.save(tmp_path / "Area_2/hall" / name, values)
    for area, expected in ((5, "chair table bookcase sofa"), (2, "table chair sofa bookcase")):
        source, scene = first(tmp_path, "test", test_area=area)
        assert [source.classes.names[label] for label in scene.labels[:4]] == expected.split()


def test_submission_files_have_the_benchmarks_form_and_read_back(tmp_path):
    labels, instances = np.array([0, 4, 4, 19]), np.array([-1, 1, 1, 0])
    scannet.write_submission(tmp_path, "scene0", scannet.CLASSES.ids, labels, instances, np.array([0.75, 0.5]))
    rows = "predicted_masks/scene0_000.txt 39 0.75\npredicted_masks/scene0_001.txt 5 0.5\n"
    assert (tmp_path / "instance/scene0.txt").read_text() == rows
    assert (tmp_path / "instance/predicted_masks/scene0_001.txt").read_text() == "0\n1\n1\n0\n"
    assert (tmp_path / "semantic/scene0.txt").read_text() == "1\n5\n5\n39\n"
    masks = read_prediction(find_predictions([tmp_path])["scene0"], 4, scannet.CLASSES)
    assert [part.tolist() for part in masks] == [[0, 4, 4, 19], [0, 1, 1], [3, 1, 2], [19, 4], [0.75, 0.5]]
    with pytest.raises(DataError, match="5 points"):
        read_prediction(tmp_path / "instance/scene0.txt", 5, scannet.CLASSES)
