"""Pickles and torch files, loaded through an allow-list so that they cannot run code."""

import argparse
import codecs
import collections
import pickle
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from .errors import DataError

_ALLOWED: dict[str, Any] = {
    "argparse.Namespace": argparse.Namespace,
    "collections.OrderedDict": collections.OrderedDict,
    "easydict.EasyDict": collections.OrderedDict,  # inside the `args` of ULIP's and PPT's files
    "_codecs.encode": codecs.encode,  # how protocol 2 spells bytes
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
}
for _core in ("numpy.core", "numpy._core"):  # as numpy 1 and numpy 2 write them
    _ALLOWED[f"{_core}.multiarray._reconstruct"] = np.empty(0).__reduce__()[0]
    _ALLOWED[f"{_core}.multiarray.scalar"] = np.float64(0).__reduce__()[0]
    _ALLOWED[f"{_core}.numeric._frombuffer"] = np.empty(1).__reduce_ex__(5)[0]
for _builtins in ("builtins", "__builtin__"):
    _ALLOWED |= {f"{_builtins}.{kind.__name__}": kind for kind in (set, frozenset, complex, bytes)}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED:
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")
        return _ALLOWED[f"{module}.{name}"]


def load_pickle(path: str | Path) -> Any:
    """Containers, numbers, strings and numpy arrays from a `.pkl` or `.dat` file."""
    try:
        with open(path, "rb") as file:
            return _Unpickler(file, encoding="latin1").load()  # latin1: arrays pickled by Python 2
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise _refusal(path, error) from None


def load_torch(path: str | Path) -> Any:
    """The same, and tensors, from a `.pt` or `.pth` file, on the CPU."""
    import torch

    allowed: list[Any] = [(value, name) for name, value in _ALLOWED.items()]
    allowed += [type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"]
    try:
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about pickle protocols; a failure is reported below
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise _refusal(path, error) from None


def _refusal(path: str | Path, error: Exception) -> DataError:
    if isinstance(error, OSError) and error.filename:
        return DataError(f"{path}: cannot be read ({error.strerror}); check the path and its rights")
    if found := re.search(r"GLOBAL ([\w.]+)", str(error)):
        return DataError(
            f"{path}: holds a {found[1]}, which is not loaded because it could run code; "
            "save only tensors, arrays and plain containers"
        )
    return DataError(f"{path}: is truncated, damaged or not a pickle ({type(error).__name__}); copy it again")
