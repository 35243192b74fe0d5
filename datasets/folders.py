"""Which split a user's file belongs to."""

import hashlib
import unicodedata
from collections.abc import Collection
from pathlib import Path, PurePath

from tercet.common.errors import DataError

from .io import find_files

SPLITS = ("train", "val", "test")
SPLIT_FOLDERS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_FOLDERS |= {"val": "val", "valid": "val", "validation": "val"}


def hash_share(relative: PurePath | str) -> float:
    """A number in 0..1 that depends on this path alone, so that adding files moves none."""
    text = unicodedata.normalize("NFC", PurePath(relative).as_posix())
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:8], "big") / 2**64


def hash_split(relative: PurePath | str) -> str:
    """80% train, 10% val, 10% test."""
    share = hash_share(relative)
    return "train" if share < 0.8 else "val" if share < 0.9 else "test"


def named_split(relative: PurePath) -> str | None:
    """The split that one of the path's folders names, if any."""
    return next((SPLIT_FOLDERS[part.lower()] for part in relative.parts[:-1] if part.lower() in SPLIT_FOLDERS), None)


def split_files(root: Path, suffixes: Collection[str]) -> dict[str, list[Path]]:
    """The files under `root` by split: by sub-folder where there are any (the rest is training), else by hash."""
    if not root.is_dir():
        raise DataError(f"{root}: no such folder; --data takes a folder")
    files = find_files(root, suffixes)
    if not files:
        raise DataError(f"{root}: holds no file of type {', '.join(sorted(suffixes))}")
    relatives = [PurePath(*path.parts[len(root.parts) :]) for path in files]
    named = [named_split(relative) for relative in relatives]
    by_folder = any(named)
    splits: dict[str, list[Path]] = {split: [] for split in SPLITS}
    for path, relative, split in zip(files, relatives, named, strict=True):
        splits[(split or "train") if by_folder else hash_split(relative)].append(path)
    return splits
