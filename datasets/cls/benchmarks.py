"""ModelNet, ScanObjectNN and ShapeNetPart, in the layouts in which they are published."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from tercet.common.errors import DataError
from tercet.common.pickles import load_pickle
from tercet.datasets.io import read_class_names
from tercet.datasets.io.text import read_text

from .config import DataConfig
from .items import Catalogue, Item

MODELNET40 = """airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser flower_pot
glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano plant radio range_hood sink sofa stairs
stool table tent toilet tv_stand vase wardrobe xbox"""
MODELNET10 = "bathtub bed chair desk dresser monitor night_stand sofa table toilet"
SCANOBJECTNN = "bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet"
SHAPENET_PARTS = {  # in the order of their labels, 0 to 49
    "airplane": 4, "bag": 2, "cap": 2, "car": 4, "chair": 4, "earphone": 3, "guitar": 3, "knife": 2,
    "lamp": 4, "laptop": 2, "motorbike": 6, "mug": 2, "pistol": 3, "rocket": 3, "skateboard": 3, "table": 3,
}  # fmt: skip
_NUMBERS = ("one", "two", "three", "four", "five", "six")


def read_benchmark(root: Path, config: DataConfig) -> Catalogue | None:
    """None if `root` is in none of these layouts. ModelNet's OFF tree is an ordinary folder of classes."""
    if (root / "synsetoffset2category.txt").exists():
        return _shapenet_part(root)
    if any(root.glob("ply_data_t*.h5")):
        return _modelnet_hdf5(root)
    if any(root.glob("*_objectdataset*.h5")) or any(root.glob("*/*_objectdataset*.h5")):
        return _scanobjectnn(root, config.variant)
    for name in (f"modelnet{config.modelnet}", "modelnet40", "modelnet10"):
        if (root / f"{name}_train.txt").exists() or any(root.glob(f"{name}_t*pts_fps.dat")):
            return _modelnet_resampled(root, name)
    if (root / "0.pkl").exists():
        return _modelnet_episode(root / f"{config.draw}.pkl")
    if episodes := sorted(root.glob("*way*shot/0.pkl")):
        raise DataError(f"{root}: holds several few-shot settings; give one of them, such as {episodes[0].parent}")
    return None


def _names(path: Path, default: str) -> list[str]:
    return read_class_names(path)[0] if path.exists() else default.split()


def _items(path: Path, clouds: Any, labels: Any, classes: int, first: int = 0) -> list[Item]:
    try:
        arrays = [np.asarray(cloud, np.float32) for cloud in clouds]
        numbers = np.asarray(labels).reshape(-1).astype(int)
    except (TypeError, ValueError):
        arrays = []
        numbers = np.array([-1])
    shaped = len(arrays) == len(numbers) and all(array.ndim == 2 and array.shape[1] >= 3 for array in arrays)
    if not shaped or not all(0 <= number < classes for number in numbers):
        raise DataError(
            f"{path}: should hold clouds [N, 3] with one label from 0 to {classes - 1} each; get a fresh copy"
        )
    pairs = enumerate(zip(arrays, numbers, strict=True), first)
    return [Item(f"{path.name}[{i}]", int(number), array, ordered=True) for i, (array, number) in pairs]


def _hdf5(path: Path, classes: int) -> list[Item]:
    try:
        import h5py
    except ImportError:
        raise DataError(f"{path}: HDF5 files need h5py: pip install h5py") from None
    try:
        with h5py.File(path, "r") as file:
            if file["data"].size > 200 * path.stat().st_size:
                raise OSError("it declares far more data than it holds")
            return _items(path, file["data"][:], file["label"][:], classes)
    except (OSError, KeyError) as error:
        raise DataError(f"{path}: is no whole HDF5 file with `data` and `label` ({error}); get a fresh copy") from None


def _modelnet_hdf5(root: Path) -> Catalogue:
    classes = _names(root / "shape_names.txt", MODELNET40)
    splits = {}
    for split in ("train", "test"):
        listing = root / f"{split}_files.txt"
        files = sorted(root.glob(f"ply_data_{split}*.h5"))
        if listing.exists():  # its paths start from another folder
            files = [root / Path(line.strip()).name for line in read_text(listing).splitlines() if line.strip()]
        splits[split] = [item for path in files for item in _hdf5(path, len(classes))]
    return Catalogue("ModelNet (HDF5)", classes, splits)


def _modelnet_resampled(root: Path, name: str) -> Catalogue:
    classes = _names(root / f"{name}_shape_names.txt", MODELNET40 if name == "modelnet40" else MODELNET10)
    splits: dict[str, list[Item]] = {}
    for split in ("train", "test"):
        caches = sorted(root.glob(f"{name}_{split}_*pts_fps.dat"), key=lambda path: path.stat().st_size)
        if caches:
            content = load_pickle(caches[-1])
            clouds, labels = content if isinstance(content, list | tuple) and len(content) == 2 else (None, None)
            splits[split] = _items(caches[-1], clouds, labels, len(classes))
        elif (root / f"{name}_{split}.txt").exists():
            splits[split] = []
            for shape in read_text(root / f"{name}_{split}.txt").split():
                kind = shape.rpartition("_")[0]
                if kind not in classes:
                    raise DataError(f"{root / f'{name}_{split}.txt'}: {shape!r} is of no class in the names file")
                splits[split].append(Item(f"{kind}/{shape}.txt", classes.index(kind), root / kind / f"{shape}.txt"))
    return Catalogue(f"{name} (resampled)", classes, splits)


def _modelnet_episode(path: Path) -> Catalogue:
    content = load_pickle(path)
    try:
        original = {int(np.ravel(own)[0]): int(np.ravel(label)[0]) for _, own, label in content["train"]}
        classes = [MODELNET40.split()[original[i]] for i in range(len(original))]
        columns = {split: list(zip(*content[split], strict=True)) for split in ("train", "test")}
    except (LookupError, TypeError, ValueError):
        raise DataError(f"{path}: is not one of Point-BERT's few-shot files; get a fresh copy") from None
    train = _items(path, columns["train"][0], columns["train"][1], len(classes))
    test = _items(path, columns["test"][0], columns["test"][1], len(classes), first=len(train))
    return Catalogue("ModelNet (few-shot episode)", classes, {"train": train, "val": [], "test": test})


def _scanobjectnn(root: Path, variant: str) -> Catalogue:
    official = root / ("main_split_nobg" if variant == "obj_only" else "main_split")
    ending = "_augmentedrot_scale75.h5" if variant == "hardest" else ".h5"
    classes = SCANOBJECTNN.split()
    splits = {}
    for split, prefixes in (("train", ("training", "train")), ("test", ("test",))):
        places = [
            folder / f"{p}_objectdataset{ending}" for folder in (official, root / variant, root) for p in prefixes
        ]
        path = next((place for place in places if place.exists()), None)
        if path is None:
            raise DataError(f"{root}: has no {places[0].relative_to(root)}; set data.variant to the one that you have")
        splits[split] = _hdf5(path, len(classes))
    return Catalogue(f"ScanObjectNN ({variant})", classes, splits)


def _shapenet_part(root: Path) -> Catalogue:
    listing = root / "synsetoffset2category.txt"
    rows = re.findall(r"(\S+)\s+(\d+)", read_text(listing))
    classes = [name.lower() for name, _ in rows]
    synsets = [synset for _, synset in rows]
    if not classes or not set(classes) <= set(SHAPENET_PARTS):
        raise DataError(f"{listing}: should list ShapeNetPart's categories, as in `Airplane 02691156`")
    first = dict(zip(SHAPENET_PARTS, np.cumsum([0, *SHAPENET_PARTS.values()]).tolist(), strict=False))
    parts = [{first[name] + i: f"part {_NUMBERS[i]}" for i in range(SHAPENET_PARTS[name])} for name in classes]
    splits = {}
    for split in ("train", "val", "test"):
        path = root / "train_test_split" / f"shuffled_{split}_file_list.json"
        text = read_text(path)
        try:
            shapes = sorted(entry.split("/")[-2:] for entry in json.loads(text))
            splits[split] = [
                Item(f"{s}/{n}.txt", synsets.index(s), root / s / f"{n}.txt") for s, n in shapes if s in synsets
            ]
        except (ValueError, TypeError, AttributeError):
            raise DataError(f"{path}: should be a JSON list of shape_data/<synset>/<id>; get a fresh copy") from None
    catalogue = Catalogue("ShapeNetPart", classes, splits, parts=parts)
    catalogue.read.columns = ["x", "y", "z", "nx", "ny", "nz", "label"]
    return catalogue
