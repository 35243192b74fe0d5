"""Writing files so that a crash leaves either the old one or the new one."""

import hashlib
import json
import math
import os
import re
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL = ".tercet-partial"
RECIPES = 3  # in run.json: which release's shipped configs a run began with


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yields a temporary path, which becomes `path` if the block ends well. A `durable` file outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")  # `path` may have the longest name there is
    try:
        yield temporary
        if durable:
            sync(temporary)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Push a file or a folder's entries to the disk, so that they outlast a power cut."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON: NaN and infinity become null, arrays become lists."""

    def plain(item: Any) -> Any:
        item = item.tolist() if hasattr(item, "tolist") else item
        if isinstance(item, dict):
            return {key: plain(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return [plain(entry) for entry in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(plain(value), indent=indent)


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value, indent=1) + "\n")


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            digest.update(block)
    return digest.hexdigest()


def read_marker(out: Path) -> dict[str, Any] | None:
    """The run.json that makes `out` a run's folder; None for any other file of that name."""
    try:
        marker = json.loads((out / "run.json").read_text())
    except (OSError, ValueError):
        return None
    return marker if isinstance(marker, dict) and {"task", "id"} <= marker.keys() else None


def run_task(out: Path) -> str | None:
    return (read_marker(out) or {}).get("task")


def stem_of(path: Path) -> str:
    """What an input is called. Pointcept's `coord.npy`, and the camera file of posed frames, stand for their folder."""
    is_camera_file = path.suffix in (".json", ".txt") and re.search("intrinsic|camera.*json|^cam_K", path.name)
    return path.absolute().parent.name if path.name == "coord.npy" or is_camera_file else path.stem


def unique_stems(paths: Sequence[Path], reserved: Collection[str] = ()) -> list[str]:
    """An output name for each input: its stem, with `-2`, `-3`... where stems repeat (in any case) or are reserved."""
    stems = {stem_of(path).casefold() for path in paths}
    taken = set(reserved)
    numbers: dict[str, int] = {}  # the last that each stem got
    names = []
    for path in paths:
        name = stem_of(path)
        number = numbers.get(stem_of(path).casefold(), 1)
        while name.casefold() in taken or (number > 1 and name.casefold() in stems):
            number += 1
            name = f"{stem_of(path)}-{number}"
        taken.add(name.casefold())
        names.append(name)
        numbers[stem_of(path).casefold()] = number
    return names
