from pathlib import Path

import pytest

from tercet.common.config.cli import parse_args
from tercet.common.errors import UserError
from tercet.common.files import write_json
from tercet.common.shipped import FOLDER
from tercet.common.weights import find_weights


def weights_of(task, *words):
    return parse_args(task, None, words).weights


def test_predict_takes_a_run_before_the_shipped_weights_and_a_users_folder_before_their_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    predict, shipped = ("predict", "--input", "scan.ply"), FOLDER / "seg.safetensors"
    assert weights_of("seg", *predict) == weights_of("seg", "--weights", "pretrained") == shipped
    assert weights_of("seg", "--weights", "pretrained/cls") == FOLDER / "cls.safetensors"
    assert weights_of("cls", *predict, "--config", "cls/open") is weights_of("seg") is weights_of("seg", "eval") is None
    with pytest.raises(UserError, match="pretrained/mesh, pretrained/cls"):
        find_weights(Path("pretrained/meshes"))

    for run in (Path("runs/seg"), Path("pretrained")):
        write_json(run / "run.json", {"task": "seg", "id": "0"})
        (run / "model.safetensors").touch()
    assert weights_of("seg", *predict) == Path("runs/seg")
    assert weights_of("seg", *predict, "--out", "pretrained") == Path("pretrained")
    assert weights_of("seg", "--weights", "pretrained") == Path("pretrained")
    assert weights_of("mesh", *predict, "--out", "pretrained") == FOLDER / "mesh.safetensors"
