"""Which split a user's file belongs to."""

import hashlib
import unicodedata
from collections.abc import Collection
from pathlib import Path, PurePath
from typing import Literal

from tercet.common.errors import DataError

from .cache import file_digests
from .io import find_files

SPLITS = ("train", "val", "test")
SPLIT_FOLDERS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_FOLDERS |= {"val": "val", "valid": "val", "validation": "val"}

SplitBy = Literal["content", "path"]


def hash_share(key: PurePath | str) -> float:
    """A number in 0..1 that depends on this key alone, so that adding files moves none."""
    text = unicodedata.normalize("NFC", PurePath(key).as_posix())
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:8], "big") / 2**64


def hash_split(key: PurePath | str) -> str:
    """80% train, 10% val, 10% test."""
    share = hash_share(key)
    if share < 0.8:
        return "train"
    return "val" if share < 0.9 else "test"


def split_keys(root: Path, files: list[Path], by: SplitBy) -> list[str]:
    """What decides each file's split. By content, copies stay together, and no move or new name changes a split."""
    paths = [PurePath(*path.parts[len(root.parts) :]).as_posix() for path in files]
    if by == "path":
        return paths
    return [content or path for content, path in zip(file_digests(root, files), paths, strict=True)]


def named_split(relative: PurePath) -> str | None:
    """The split that one of the path's folders names, if any."""
    return next((SPLIT_FOLDERS[part.lower()] for part in relative.parts[:-1] if part.lower() in SPLIT_FOLDERS), None)


def split_files(root: Path, suffixes: Collection[str], by: SplitBy = "content") -> dict[str, list[Path]]:
    """The files under `root` by split: by sub-folder where there are any (the rest is training), else by hash."""
    if not root.is_dir():
        raise DataError(f"{root}: no such folder; --data takes a folder")
    files = find_files(root, suffixes)
    if not files:
        raise DataError(f"{root}: holds no file of type {', '.join(sorted(suffixes))}")
    chosen = [named_split(PurePath(*path.parts[len(root.parts) :])) for path in files]
    if not any(chosen):
        chosen = [hash_split(key) for key in split_keys(root, files, by)]
    splits: dict[str, list[Path]] = {split: [] for split in SPLITS}
    for path, split in zip(files, chosen, strict=True):
        splits[split or "train"].append(path)
    return splits
