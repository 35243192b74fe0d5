from pathlib import Path

import numpy as np
import pytest

from tercet.common.errors import DataError
from tercet.datasets.cache import cache_root, cached, digest
from tercet.datasets.folders import split_files
from tercet.models.geometry.triangles import sample_surface


def split_of(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(Path(name).stem)
    return {
        path.relative_to(root).as_posix(): split
        for split, paths in split_files(root, {".obj"}).items()
        for path in paths
    }


def test_only_a_run_of_ours_hides_its_folder(tmp_path):
    split_of(tmp_path, ["train/ours/a.obj", "train/theirs/b.obj", "train/broken/c.obj", "train/broken/run.json"])
    (tmp_path / "train/ours/run.json").write_text('{"format_version": 1, "task": "seg", "id": "0f"}')
    (tmp_path / "train/theirs/run.json").write_text('{"task": "scan the hall", "id": 7}')
    assert list(split_of(tmp_path, [])) == ["train/broken/c.obj", "train/theirs/b.obj"]


def test_split_folders_are_used_and_the_rest_is_training(tmp_path):
    found = split_of(
        tmp_path,
        ["Test/a.obj", "chair/val/b.OBJ", "unlabelled/c.obj", "test.obj", "__MACOSX/d.obj"],
    )
    assert found == {"Test/a.obj": "test", "chair/val/b.OBJ": "val", "unlabelled/c.obj": "train", "test.obj": "train"}


def test_copies_share_a_split_and_no_move_or_new_file_changes_one(tmp_path):
    before = split_of(tmp_path, [f"{number}.obj" for number in range(300)])
    after = split_of(tmp_path, [f"more/{number}.obj" for number in range(600)])
    inside = split_of(tmp_path / "more", [])
    assert all(split == after[name] == after[f"more/{name}"] == inside[name] for name, split in before.items())
    assert 450 < list(inside.values()).count("train") < 510
    with pytest.raises(DataError, match="no file of type .ply"):
        split_files(tmp_path, {".ply"})


def test_a_cache_entry_is_computed_once_and_again_if_damaged():
    calls, key = [], digest(np.arange(3), {"setting": 1})
    assert len({key, digest(np.arange(3), {"setting": 2}), digest(np.arange(3.0), {"setting": 1})}) == 3

    def compute():
        calls.append(1)
        return {"value": np.arange(3)}

    assert [cached("test", key, compute)["value"].tolist() for _ in range(2)] == [[0, 1, 2]] * 2 and len(calls) == 1
    [path] = (cache_root() / "test").rglob("*.npz")
    path.write_bytes(path.read_bytes()[:-9])
    assert cached("test", key, compute)["value"].tolist() == [0, 1, 2] and len(calls) == 2


def test_surface_points_follow_area():
    vertices = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 3.0]])
    points, normals, face = sample_surface(
        vertices, np.array([[0, 0, 1], [0, 1, 2], [0, 3, 1]]), 20000, np.random.default_rng(0)
    )
    np.testing.assert_allclose(np.bincount(face) / 20000, [0, 0.25, 0.75], atol=0.01)
    np.testing.assert_allclose(points[face == 2].mean(0), [1 / 3, 0, 1], atol=0.02)
    assert (normals[face == 1] == [0, 0, 1]).all()
