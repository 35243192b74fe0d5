"""Finding a user's files among the litter."""

import json
import logging
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from tercet.common.errors import DataError

from .arrays import is_scene_array
from .cameras import CAMERA_FILES
from .depth import is_depth_image, posed_frames
from .raw import is_cloud_bin
from .read import TO_CONVERT

_JUNK_FOLDERS = {"__macosx", "__pycache__", "$recycle.bin", "system volume information", "@eadir"}
_NOTES = re.compile(r"(classes|readme|licen[cs]e|copying|notes?|credits)([-_. ].*)?", re.I)
_NUMBER = re.compile(rb"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan", re.I)
_TABLES = {"predictions.csv", "captions.csv", "objects.csv", "meshes.csv", "suspects.csv"}  # Tercet's own
_COLMAP_TABLES = {"cameras.txt", "images.txt", "frames.txt", "rigs.txt"}
_TASKS = ("mesh", "cls", "seg")


def is_junk(name: str) -> bool:
    """Hidden files, editors' lock files and what operating systems leave in folders."""
    return name.startswith((".", "~$")) or name.lower() in _JUNK_FOLDERS


def find_files(root: str | Path, suffixes: Iterable[str]) -> list[Path]:
    """Every file under `root` with one of the suffixes, in any case, sorted. Links are followed, but not in circles."""
    root, wanted, found = Path(root), tuple(suffixes), []
    if root.is_file():
        return [root] if root.name.lower().endswith(wanted) else []

    foreign: list[str] = []

    def visit(folder: str, parents: frozenset[str]) -> None:
        real = os.path.realpath(folder)
        if real in parents:
            return
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            raise DataError(f"{folder}: cannot be listed ({error.strerror}); check the path and its rights") from None
        names = {entry.name.lower() for entry in entries}
        may_hold_frames = ".png" in wanted and ".ply" in wanted and any("depth" in name for name in names)
        if may_hold_frames and (camera_file := posed_frames(Path(folder))):
            found.append(camera_file)
            return
        for entry in entries:
            stem, suffix = os.path.splitext(entry.name.lower())
            if is_junk(entry.name):
                continue
            if _is_folder(entry):
                if not _is_run(entry.path):  # a run's samples are not data
                    visit(entry.path, parents | {real})
            elif entry.name.lower().endswith(wanted):
                if _is_data(entry, names, root, with_clouds=".ply" in wanted):
                    found.append(Path(entry.path))
            elif suffix in TO_CONVERT and not any(stem + other in names for other in wanted if other != ".png"):
                foreign.append(entry.path)

    visit(str(root), frozenset())
    if foreign and ".ply" in wanted:
        remedy = TO_CONVERT[os.path.splitext(foreign[0])[1].lower()]
        logging.getLogger("tercet").warning(f"{len(foreign)} file(s) are not read, such as {foreign[0]}; {remedy}")
    return found


def _is_data(entry: os.DirEntry, siblings: set[str], root: Path, with_clouds: bool) -> bool:
    """Some suffixes are shared by clouds and by other things."""
    name = entry.name.lower()
    if name.endswith(".bin"):
        return is_cloud_bin(Path(entry.path), root)
    if name.endswith(".png") and with_clouds:
        return is_depth_image(Path(entry.path))
    if "coord.npy" in siblings and is_scene_array(name):
        return False
    return not _is_stray_text(entry, siblings)


def _is_folder(entry: os.DirEntry) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads back to itself
        return False


def _is_run(folder: str) -> bool:
    """Other programs write a run.json too."""
    try:
        path = Path(folder, "run.json")
        marker = json.loads(path.read_bytes()) if path.is_file() and path.stat().st_size < 1 << 16 else None
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(marker, dict) and {"format_version", "id"} <= marker.keys() and marker.get("task") in _TASKS


def _is_stray_text(entry: os.DirEntry, siblings: set[str]) -> bool:
    """TXT, ASC and CSV also hold notes, licences and indexes. A cloud has lines that are mostly numbers."""
    name = entry.name.lower()
    if not name.endswith((".txt", ".csv", ".asc")):
        return False
    if name.endswith(".txt") and any(fnmatch(name, pattern.lower()) for pattern in CAMERA_FILES):
        return True
    if name in _COLMAP_TABLES and "points3d.txt" in siblings:
        return True
    try:
        with open(entry.path, "rb") as file:
            head = file.read(16384).replace(b"\0", b"")
    except OSError:
        return False  # the reader will name it
    lines, rows = [line for line in head.splitlines() if line.strip()][-20:], 0
    for line in lines:
        cells = [cell.lstrip(b"+-") for cell in re.split(rb"[\s,;|\"]+", line) if cell]
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
        rows += numbers >= 3 and 2 * numbers >= len(cells)
    if not lines:  # an empty cloud is to be reported
        return bool(_NOTES.fullmatch(name[:-4]))
    return (name in _TABLES and bool(re.search(rb"(?i)file|caption", head))) or 4 * rows < len(lines)
