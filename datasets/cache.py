"""A disk cache of arrays, keyed by content and settings, and safe for many processes at once."""

import hashlib
import json
import logging
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tercet.common.files import replacing, sha256

Arrays = dict[str, np.ndarray]
VERSION = 3  # raised when the same file is read differently


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tercet"
    return Path(os.environ.get("TERCET_CACHE") or default)


def digest(*parts: Any) -> str:
    """A hash of bytes, arrays and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = f"{part.dtype}{part.shape}".encode() + part.tobytes()
        raw = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        state.update(len(raw).to_bytes(8, "little") + raw)
    return state.hexdigest()[:32]


def file_digest(path: Path) -> str:
    return sha256(path)[:32]


def file_stamp(path: Path) -> int:
    """Changes whenever the file is written to, even if its size and date are put back."""
    try:
        status = path.stat()
        state = f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    except OSError:
        state = str(path)
    return int.from_bytes(hashlib.blake2b(os.fsencode(state), digest_size=8).digest(), "big")


def file_digests(group: Path, paths: list[Path]) -> list[str]:
    """Each file's `file_digest`, or "" if it cannot be read. Of a `group`, only files that were touched are read."""
    key = digest(str(group.absolute()))
    stored = read_entry("digests", key)
    known = {} if stored is None else dict(zip(stored["stamps"].tolist(), stored["digests"].tolist(), strict=True))
    stamps = [file_stamp(path.absolute()) for path in paths]
    fresh = {stamp: path for stamp, path in zip(stamps, paths, strict=True) if stamp not in known}
    for stamp, path in fresh.items():
        with suppress(OSError):  # the loader names it
            known[stamp] = file_digest(path).encode()
    if fresh:
        present = {stamp: known[stamp] for stamp in stamps if stamp in known}
        arrays = {"stamps": np.array(list(present), np.uint64), "digests": np.array(list(present.values()), "S32")}
        write_entry("digests", key, arrays)
    return [known.get(stamp, b"").decode() for stamp in stamps]


def contents_digest(paths: list[Path]) -> str:
    """One hash of what the files hold, wherever they lie."""
    return digest(file_digests(paths[0], paths) if paths else [])


def cached(kind: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """The entry `key` (a `digest` of everything it depends on), computed if it is absent or damaged."""
    arrays = read_entry(kind, key)
    if arrays is None:
        arrays = compute()
        write_entry(kind, key, arrays)
    return arrays


def read_entry(kind: str, key: str) -> Arrays | None:
    try:
        with _entry_path(kind, key).open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def write_entry(kind: str, key: str, arrays: Arrays) -> None:
    try:
        with replacing(_entry_path(kind, key), durable=False) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
    except OSError as error:
        _warn_once(f"cannot write the cache in {cache_root()} ({error.strerror}); set TERCET_CACHE to another folder")


def _entry_path(kind: str, key: str) -> Path:
    return cache_root() / kind / key[:2] / f"{key}-{VERSION}.npz"


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("tercet").warning(message)
