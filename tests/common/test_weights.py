import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from tercet.common.errors import UserError
from tercet.common.files import replacing, to_json, unique_stems
from tercet.common.warm_start import Remap, WarmStartConfig, load_own_weights, warm_start
from tercet.common.weights import Weights, read_weights, write_weights


def test_a_weights_file_describes_itself_and_a_run_means_its_best(tmp_path):
    tied = torch.arange(4.0)
    write_weights(tmp_path / "model.safetensors", {"a": tied, "b": tied}, {"task": "mesh", "step": 9, "has_best": True})
    write_weights(tmp_path / "best.safetensors", {"a": tied}, {"task": "mesh", "step": 3, "clock": {"step": 2}})
    assert read_weights(tmp_path, "mesh").clock.step == 2
    latest = read_weights(tmp_path / "model.safetensors")
    assert latest.metadata["format_version"] == 1 and torch.equal(latest.tensors["b"], tied)
    with pytest.raises(UserError, match="weights of train_mesh.py"):
        read_weights(tmp_path, "seg")
    write_weights(tmp_path / "model.safetensors", {"a": tied}, {"task": "mesh", "step": 20, "has_best": False})
    assert read_weights(tmp_path).metadata["step"] == 20


def test_bad_weights_files_are_named(tmp_path):
    save_file({"a": torch.ones(1)}, tmp_path / "new.safetensors", {"format_version": "99", "task": '"mesh"'})
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "new.safetensors").read_bytes()[:-2])
    (tmp_path / "empty.pt").touch()
    torch.save([1], tmp_path / "list.pt")
    causes = {"new.safetensors": "upgrade", "cut.safetensors": "not a whole", "empty.pt": "truncated, damaged"}
    for name, cause in {**causes, "list.pt": "no tensors", "absent.pt": "no such", "": "holds no model"}.items():
        with pytest.raises(UserError, match=cause):
            read_weights(tmp_path / name)


def test_torch_files_load_what_the_originals_store_and_run_nothing(tmp_path):
    extras = {"args": argparse.Namespace(lr=1.0), "best": np.float64(0.5), "array": np.arange(3)}
    torch.save({"state_dict": {"module.w": torch.ones(2)}, **extras}, tmp_path / "good.pt")
    assert list(read_weights(tmp_path / "good.pt").tensors) == ["w"]

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"w": torch.ones(1), "trap": Trap()}, tmp_path / "bad.pth")
    with pytest.raises(UserError, match="bad.pth"):
        read_weights(tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()


def toy():
    model = nn.ModuleDict({name: nn.Linear(1, 1, bias=False) for name in ("body", "head", "extra")})
    model.positions = nn.Parameter(torch.zeros(3, 1))
    return model


@pytest.mark.parametrize(
    ("length", "align", "expected"),
    [(2, "left", [1, 2, 0]), (2, "right", [0, 1, 2]), (5, "left", [1, 2, 3]), (5, "right", [3, 4, 5])],
)
def test_warm_start_remaps_ignores_and_aligns(length, align, expected):
    seven = torch.full((1, 1), 7.0)
    tensors = {"old.weight": seven, "head.weight": seven, "extra.weight": torch.ones(2, 2), "older.weight": seven}
    model, tensors["positions"] = toy(), torch.arange(1.0, length + 1)[:, None]
    outcome = warm_start(model, Weights(Path("w"), tensors), WarmStartConfig(["head"], [Remap("old", "body")], align))
    assert model.positions[:, 0].tolist() == expected and model.body.weight == 7 and model.head.weight != 7
    assert outcome == {
        "loaded": ["body.weight"],
        "resized": [f"positions [{length}, 1] -> [3, 1]"],
        "skipped": ["head.weight", "extra.weight [2, 2] -> [1, 1]", "older.weight"],
        "missing": ["head.weight", "extra.weight"],
    }


def test_weights_that_do_not_fit_are_an_error():
    foreign = Weights(Path("w"), {"other": torch.ones(1)})
    settings = {"none of its tensors": WarmStartConfig(), "'typo'": WarmStartConfig(["typo"])}
    for message, config in {**settings, "starts with 'x'": WarmStartConfig(remap=[Remap("x", "y")])}.items():
        with pytest.raises(UserError, match=message):
            warm_start(toy(), foreign, config)
    with pytest.raises(UserError, match="NaN"):
        warm_start(toy(), Weights(Path("w"), {"body.weight": torch.full((1, 1), torch.nan)}), WarmStartConfig())
    with pytest.raises(UserError, match="positions does not fit"):
        load_own_weights(toy(), foreign)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError), replacing(tmp_path / "file") as temporary:
        temporary.write_text("half")
        raise OSError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_json_is_strict_and_stems_are_unique():
    assert to_json({"a": np.array([1.0, np.nan]), "b": torch.tensor(2)}) == '{"a": [1.0, null], "b": 2}'
    assert unique_stems([Path(name) for name in ("x/a.ply", "y/A.obj", "a-2.ply", "a.stl")]) == [
        "a",
        "A-3",
        "a-2",
        "a-4",
    ]
