import argparse
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from tercet.common.errors import DataError
from tercet.common.pickles import load_pickle, load_torch


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_and_containers_load(tmp_path, protocol):
    content = {"train": [(np.arange(6, dtype="f4").reshape(2, 3), np.int32(3), "a")], "empty": np.empty(0)}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    [(cloud, label, name)] = load_pickle(tmp_path / "a.pkl")["train"]
    assert (cloud.tolist(), label, name) == ([[0, 1, 2], [3, 4, 5]], 3, "a")


@pytest.mark.parametrize("zipped", [True, False])
def test_what_the_originals_store_loads(tmp_path, zipped):
    content = (np.ones((2, 3), "f4"), np.float64(-100), torch.arange(3), argparse.Namespace(lr=0.1), "scene0000_00")
    torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    array, scalar, tensor, args, name = load_torch(tmp_path / "a.pth")
    assert (array.sum(), scalar, tensor.tolist(), args.lr, name) == (6, -100, [0, 1, 2], 0.1, "scene0000_00")


@pytest.mark.parametrize(("load", "save"), [(load_pickle, pickle.dump), (load_torch, torch.save)])
def test_code_is_never_run_and_damage_is_named(tmp_path, load, save):
    with open(tmp_path / "a", "wb") as file:
        save([Toucher(tmp_path / "ran")], file)
    with pytest.raises(DataError, match="could run code"):
        load(tmp_path / "a")
    assert not (tmp_path / "ran").exists()
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes()[:9])
    with pytest.raises(DataError, match="truncated"):
        load(tmp_path / "a")
