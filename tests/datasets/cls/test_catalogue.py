"""Users' folders, and small copies of the benchmarks in their published layouts."""

import json
import pickle
from collections import Counter

import numpy as np
import pytest
import trimesh

from tercet.common.config.schedules import Clock
from tercet.common.errors import DataError
from tercet.datasets.cls.augment import augment, describe_shape
from tercet.datasets.cls.catalogue import divide, open_catalogue, summarize, up_axis_problems
from tercet.datasets.cls.config import AugmentConfig, DataConfig
from tercet.datasets.cls.objects import Objects
from tercet.datasets.io import turn_up, write_cloud, write_mesh
from tercet.datasets.shapes import CLASSES, make_shape
from tercet.models.cls.config import EncoderConfig, ModelConfig
from tercet.models.cls.prepare import Preparer

RNG = np.random.default_rng(0)
PREPARER = Preparer(ModelConfig(EncoderConfig(normals=True), points=16))


def cloud(width=3):
    points = RNG.random((20, 6)).astype("f4")
    points[:, 3:] = trimesh.unitize(points[:, 3:] - 0.5)
    return points[:, :width]


def fill(root, *names):
    for name in names:
        write_cloud(root / name, cloud())


def opened(root, parts=False, **settings):
    return open_catalogue(DataConfig(str(root), **{"val_share": 0, **settings}), parts)


def labels(catalogue, split):
    """The class names of a split, after every sample has been loaded."""
    dataset = Objects(catalogue, catalogue.splits[split], PREPARER)
    assert all(dataset[0, i]["cloud"].shape == (16, 6) for i in range(len(dataset)))
    return [catalogue.classes[item.label] for item in dataset.items]


@pytest.mark.parametrize("pattern", ["{split}/{kind}/a.ply", "{kind}/{split}/a.ply", "all/{split}/{kind}/old/a.ply"])
def test_both_orders_of_split_and_class(tmp_path, pattern):
    fill(tmp_path, *(pattern.format(split=s, kind=k) for s in ("Train", "test") for k in ("no", "=A1")))
    fill(tmp_path, "all/" * pattern.startswith("all") + "unlabelled/a.ply")
    catalogue = opened(tmp_path)
    assert labels(catalogue, "train") == labels(catalogue, "test") == catalogue.classes == ["=A1", "no"]
    assert [item.label for item in catalogue.splits["unlabelled"]] == [-1]


@pytest.mark.parametrize("prefix", ["", "train/"])
def test_adding_files_moves_none_between_splits(tmp_path, prefix):
    fill(tmp_path, *(f"{prefix}{kind}/{i}.ply" for kind in "ab" for i in range(30)))
    before = opened(tmp_path, val_share=0.2).splits
    fill(tmp_path, *(f"{prefix}a/new{i}.ply" for i in range(10)))
    after = opened(tmp_path, val_share=0.2).splits
    assert before["val"] and all({i.name for i in before[split]} <= {i.name for i in after[split]} for split in before)


def test_shots_and_fractions_are_seeded_stratified_and_hidden_from_alignment():
    def draw(**settings):
        config = DataConfig(builtin_classes=["mug", "car", "bed"], builtin_count=10, **settings)
        return divide(open_catalogue(config), config)

    def names(**settings):
        return {item.name for item in draw(**settings)[1].splits["train"]}

    assert names(shots=2) == names(shots=2) < names(shots=4) != names(shots=4, draw=1)
    assert len(names(shots=99)) == 30
    aligned, tuned = draw(fraction=0.3)
    assert Counter(labels(tuned, "train")) == {"mug": 3, "car": 3, "bed": 3} and aligned.splits == tuned.splits
    aligned, tuned = draw(holdout=["bed", "mug"], shots=1)
    assert (labels(aligned, "train"), labels(tuned, "train")) == (["car"] * 10, ["mug", "bed"])
    with pytest.raises(DataError, match="data.holdout names sofa"):
        draw(holdout=["sofa"])


def test_the_summary_names_problems(tmp_path):
    fill(tmp_path, "train/a/1.ply", "train/b/1.ply", "test/c/1.ply", "loose.ply")
    (tmp_path / "train/a/bad.obj").write_text("v 1 2")
    (tmp_path / "test/c/2.ply").write_bytes((tmp_path / "train/a/1.ply").read_bytes())
    problems = "\n".join(summarize(opened(tmp_path))["problems"])
    assert all(words in problems for words in ("loose.ply", "no training object for c", "bad.obj", "is a copy of"))


@pytest.mark.parametrize("up", "yz")
def test_another_up_axis_is_noticed(tmp_path, up):
    for name in CLASSES:
        shape = make_shape(name, np.random.default_rng(1))
        write_mesh(tmp_path / name / "a.obj", turn_up(shape.vertices, "y", up), shape.faces)
    assert ["z were up" in line for line in up_axis_problems(opened(tmp_path))] == [True] * (up == "z")
    assert not up_axis_problems(opened(tmp_path, up=up))


def test_parts_have_any_ids_and_captions_reach_their_samples(tmp_path):
    for kind, ids in (("mug", [40, 1]), ("pan", [0, -1])):
        points = cloud()
        write_cloud(tmp_path / "train" / kind / "a.ply", points, fields={"label": np.where(points[:, 0] < 0.5, *ids)})
    (tmp_path / "classes.txt").write_text("base\nhandle\n")
    (tmp_path / "captions.csv").write_text("file;caption\ntrain\\mug\\a.ply;a mug, chipped\n")
    catalogue = opened(tmp_path, parts=True)
    assert catalogue.part_metadata()["part_names"] == ["mug handle", "mug part 40", "pan base"]
    dataset = Objects(catalogue, catalogue.splits["train"], PREPARER, parts=True)
    dataset.use_captions(describe=False)
    mug, pan = dataset[0, 0], dataset[0, 1]
    assert mug["cloud"][mug["parts"] == 1, 0].max() < mug["cloud"][mug["parts"] == 0, 0].min()
    assert (set(pan["parts"]), mug["caption"], pan["caption"]) == ({2, -1}, "a mug, chipped", "")


def test_a_sample_depends_on_its_key_and_on_the_schedule_alone():
    catalogue = open_catalogue(DataConfig(builtin_count=1))
    first, second = (
        Objects(catalogue, catalogue.splits["train"], PREPARER, AugmentConfig(shift=[0, 0, 50, 9])) for _ in "ab"
    )
    assert not np.array_equal(first[0, 3]["cloud"], first[1, 3]["cloud"])
    assert np.array_equal(first[1, 3]["cloud"], second[1, 3]["cloud"])
    second.update_step(Clock(step=9))
    assert np.abs(first[1, 3]["cloud"]).max() < 2 < np.abs(second[1, 3]["cloud"]).max()


@pytest.mark.parametrize("seed", range(4))
def test_augmented_normals_stay_perpendicular(seed):
    normal = np.array([1, 2, 2]) / 3
    rows = np.hstack([np.cross(cloud(), normal), np.tile(normal, (20, 2))])
    strengths = {"scale": 1.0, "shift": 0.3, "jitter": 0, "estimated_normals": 0}
    out = augment(rows, AugmentConfig(turn="any"), strengths, 1, np.random.default_rng(seed))
    np.testing.assert_allclose((out[:, :3] - out[0, :3]) @ out[0, 3:], 0, atol=1e-6)


def test_a_description_follows_the_shape():
    cone = trimesh.sample.sample_surface(trimesh.creation.cone(1, 4), 500, seed=0)[0]
    assert describe_shape(cone, "pine_tree", 2) == "a tall tapering bottom-heavy pine tree"


def test_modelnet_off_is_z_up(tmp_path):
    for kind in ("bed", "night_stand"):
        for split in ("train", "test"):
            (tmp_path / kind / split).mkdir(parents=True)
            text = trimesh.creation.box([1, 1, 9]).export(file_type="off").replace("OFF\n", "OFF")
            (tmp_path / kind / split / f"{kind}_0001.off").write_text(text)
    catalogue = opened(tmp_path)
    assert labels(catalogue, "test") == ["bed", "night_stand"]
    assert np.ptp(Objects(catalogue, catalogue.splits["test"], PREPARER)[0, 0]["cloud"][:, :3], axis=0).argmax() == 1


def test_modelnet_resampled_and_its_cache(tmp_path):
    for count, names in ((40, "bed\nnight_stand\nxbox\n"), (10, "bed\nnight_stand\n")):
        (tmp_path / f"modelnet{count}_shape_names.txt").write_text(names)
        (tmp_path / f"modelnet{count}_train.txt").write_text("night_stand_0001\n")
    (tmp_path / "night_stand").mkdir()
    np.savetxt(tmp_path / "night_stand/night_stand_0001.txt", cloud(6), delimiter=",")
    cache = [[cloud(6), cloud(6)], [np.array([2], "i4"), np.array([0], "i4")]]
    (tmp_path / "modelnet40_test_8192pts_fps.dat").write_bytes(pickle.dumps(cache))
    catalogue = opened(tmp_path)
    assert (labels(catalogue, "train"), labels(catalogue, "test")) == (["night_stand"], ["xbox", "bed"])
    sample = Objects(catalogue, catalogue.splits["test"], PREPARER)[0, 0]["cloud"]
    np.testing.assert_allclose(sample[:, 3:], cache[0][0][:16, 3:], atol=1e-6)  # the first points, in their order
    assert opened(tmp_path, modelnet=10).classes == ["bed", "night_stand"]


def write_hdf5(path, classes):
    path.parent.mkdir(exist_ok=True)
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["data"], file["label"] = np.stack([cloud() for _ in classes]), classes


def test_modelnet_hdf5(tmp_path):
    write_hdf5(tmp_path / "ply_data_train0.h5", [[0], [39]])
    write_hdf5(tmp_path / "ply_data_test0.h5", [[8]])
    (tmp_path / "train_files.txt").write_text("data/modelnet40_ply_hdf5_2048/ply_data_train0.h5\n")
    assert (labels(opened(tmp_path), "train"), labels(opened(tmp_path), "test")) == (["airplane", "xbox"], ["chair"])
    write_hdf5(tmp_path / "ply_data_test0.h5", [[40]])
    with pytest.raises(DataError, match="label from 0 to 39"):
        opened(tmp_path)


def test_modelnet_few_shot_episodes(tmp_path):
    for episode, originals in enumerate([(8, 2), (39, 0)]):
        rows = [(cloud(6), own, original) for own, original in enumerate(originals)]
        (tmp_path / f"{episode}.pkl").write_bytes(pickle.dumps({"train": rows, "test": rows[::-1]}))
    assert labels(opened(tmp_path), "train") == ["chair", "bed"]
    assert labels(opened(tmp_path, draw=1), "test") == ["airplane", "xbox"]


@pytest.mark.parametrize("official", [True, False])
def test_scanobjectnn(tmp_path, official):
    variants = {"obj_only": ("main_split_nobg", "", 0), "obj_bg": ("main_split", "", 4)}
    variants["hardest"] = ("main_split", "_augmentedrot_scale75", 14)
    for variant, (folder, ending, label) in variants.items():
        for split in ("training" if official else "train", "test"):
            write_hdf5(tmp_path / (folder if official else variant) / f"{split}_objectdataset{ending}.h5", [label])
    assert [labels(opened(tmp_path, variant=variant), "train") for variant in variants] == [
        ["bag"],
        ["chair"],
        ["toilet"],
    ]


def test_shapenet_part(tmp_path):
    (tmp_path / "synsetoffset2category.txt").write_text("Airplane\t02691156\nTable\t04379243\n")
    (tmp_path / "train_test_split").mkdir()
    (tmp_path / "04379243").mkdir()
    np.savetxt(tmp_path / "04379243/abc.txt", np.column_stack([cloud(6), [47, 49] * 10]))
    for split in ("train", "val", "test"):
        (tmp_path / f"train_test_split/shuffled_{split}_file_list.json").write_text(
            json.dumps(["shape_data/04379243/abc"])
        )
    catalogue = opened(tmp_path, parts=True)
    parts = Objects(catalogue, catalogue.splits["val"], PREPARER, parts=True)[0, 0]["parts"]
    assert {catalogue.part_metadata()["part_names"][part] for part in parts} == {"table part one", "table part three"}


@pytest.mark.parametrize(
    "text",
    [
        'train/a/1.ply,"a mug, chipped"\ntrain/a/2.ply,a cup\n',
        "train/a/1.ply,a mug, chipped\ntrain/a/2.ply,a cup\n",
        'train/a/1.ply,"a mug, chipped",0.9\ntrain/a/2.ply,a cup,0.4\n',
        "file,caption,author\ntrain/a/1.ply,a mug, chipped,Ann\ntrain/a/2.ply,a cup,Bo\n",
        'Mugs of 2024\n\nid,Description,class,Path\n1,"a mug, chipped",a,train/a/1.ply\n2,a cup,a,train/a/2.ply\n',
        "a mug, chipped\ttrain/a/1.ply\t0.9\na cup\ttrain/a/2.ply\t0.4\n",
        'Datei;Text\ntrain/a/1.ply; "a mug, chipped";\nDatei;Text\n./train/a/2.ply;a cup;\n',
    ],
)
def test_captions_are_found_among_other_columns_in_any_order(tmp_path, text):
    fill(tmp_path, "train/a/1.ply", "train/a/2.ply")
    (tmp_path / "captions.csv").write_text(text)
    catalogue = opened(tmp_path)
    assert catalogue.captions == {"train/a/1.ply": ["a mug, chipped"], "train/a/2.ply": ["a cup"]}
    assert not catalogue.problems


@pytest.mark.parametrize("header", ["", "file,one,other\n"])
def test_two_unnamed_columns_of_text_are_not_joined(tmp_path, header):
    fill(tmp_path, "train/a/1.ply", "train/a/2.ply")
    (tmp_path / "captions.csv").write_text(f"{header}train/a/1.ply,a mug,Ann\ntrain/a/2.ply,a cup,Bo\n")
    with pytest.raises(DataError, match="name one of them `caption`"):
        opened(tmp_path)


@pytest.mark.parametrize("on_the_ground", [True, False])
def test_upright_things_that_lean_are_not_doubted(tmp_path, on_the_ground):
    rng = np.random.default_rng(0)
    for number in range(8):  # far more lopsided from front to back than from foot to top
        heights = rng.random(2000) if on_the_ground else rng.random(2000) ** 1.5 - 0.4
        write_cloud(
            tmp_path / f"a/{number}.ply", np.column_stack([rng.random(2000), heights, rng.random(2000) ** 5 - 0.2])
        )
    assert not up_axis_problems(opened(tmp_path))


def test_the_fingerprint_follows_contents_of_the_same_size(tmp_path):
    def fingerprint(points):
        write_cloud(tmp_path / "train/a/1.ply", points.astype(np.float32))
        catalogue = opened(tmp_path)
        return Objects(catalogue, catalogue.splits["train"], PREPARER).fingerprint()

    points = cloud()
    assert fingerprint(points) == fingerprint(points) != fingerprint(points + 1)
