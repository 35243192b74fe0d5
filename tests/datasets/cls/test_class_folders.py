import itertools

import pytest

from tercet.datasets.cls.catalogue import open_catalogue
from tercet.datasets.cls.config import DataConfig
from tercet.datasets.io import ReadOptions, read_geometry


@pytest.mark.parametrize("layout", ["{split}/{name}", "{name}/{split}"])
def test_a_class_may_be_named_train(layout, tmp_path):
    for split in ("train", "test"):
        for name in ("boat", "train"):
            path = tmp_path / layout.format(split=split, name=name) / "a.obj"
            path.parent.mkdir(parents=True)
            path.write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    catalogue = open_catalogue(DataConfig(path=str(tmp_path)))
    assert catalogue.classes == ["boat", "train"] and sorted(item.label for item in catalogue.splits["test"]) == [0, 1]


def test_columns_named_for_labelled_files_also_read_unlabelled_ones(tmp_path):
    (tmp_path / "scan.txt").write_text("1 2 3\n4 5 7\n")
    scan = read_geometry(tmp_path / "scan.txt", ReadOptions(columns=["z", "y", "x", "label", "instance"]))
    assert scan.points.tolist() == [[3, 2, 1], [7, 5, 4]] and not scan.fields


@pytest.mark.parametrize("layout", ["{kind}", "train/{kind}"])
@pytest.mark.parametrize("folds", [{}, {"folds": 3, "fold": 1}])
def test_copies_are_never_parted_by_a_hashed_split_or_a_fold(layout, folds, tmp_path):
    for kind, number, name in itertools.product("ab", range(30), ("{}.obj", "copy of {}.obj")):
        path = tmp_path / layout.format(kind=kind) / name.format(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"# {kind} {number}")
    splits = open_catalogue(DataConfig(path=str(tmp_path), **folds)).splits
    contents = [{item.source.read_text() for item in items} for items in splits.values()]
    assert sum(map(len, contents)) == 60 and splits["val"]
