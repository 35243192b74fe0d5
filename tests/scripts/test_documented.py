"""Every command, key, config and Python name that the last release's user pages show."""

import dataclasses
import importlib
import inspect
import json
import shlex

import pytest

import tercet
from benchmarks.launch import ROOT
from tercet.common.config import apply_overrides, config_names, from_dict, key_names
from tercet.common.config.cli import parse_args, parse_scene_args, resolve_config

DOCUMENTED = json.loads((ROOT / "tests/fixtures/format-1/a34f21a/documented.json").read_text())
CALLS = {  # with the arguments that are shown
    "tercet:load": "run device",
    "tercet:scene": "points colors",
    "tercet.api.scene:SceneMaker": "seg cls mesh device",
    "tercet.api.scene:SceneMaker.make": "points colors instances",
    "tercet.datasets.io:read_geometry": "materials",
    "tercet.datasets.io:write_textured": "vertices faces maps",
    "tercet.models.geometry.texture.transfer:texture_mesh": "",
    "tercet.models.geometry.texture.transfer:Mesh": "vertices faces",
    "tercet.models.geometry.texture.transfer:Original": "points normals faces colors",
    "tercet.models.mesh:MeshPredictor.predict": "points normals faces image start up seed colors",
    "tercet.models.cls.predictor:Predictor.predict": "points normals colors up classes top_k category",
    "tercet.models.seg.predictor:Predictor.predict": "points colors faces superpoints up scale",
}
MEMBERS = {  # of what those return
    "tercet.models.mesh:Result": "vertices faces distance maps lods",
    "tercet.models.geometry.texture.bake:Maps": "uvs normals tangents base_color normal_map",
    "tercet.models.seg.segmentation:Segmentation": "labels instances scores measurements split",
    "tercet.datasets.io:Geometry": "points normals faces colors appearance",
    "tercet.api.scene:Scene": "objects warnings failures write",
}


def config_class(task):
    return importlib.import_module(f"tercet.api.{task}.config").Config


def find(path):
    module, names = path.split(":")
    found = tercet if module == "tercet" else importlib.import_module(module)
    for name in names.split("."):
        found = getattr(found, name)
    return found


def test_the_commands_are_understood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for task, *words in map(shlex.split, DOCUMENTED["commands"]):
        if task == "scene":
            from_dict(config_class(task), apply_overrides({}, parse_scene_args(words).overrides))
        else:
            resolve_config(config_class(task), parse_args(task, None, [word for word in words if word != "--keys"]))


@pytest.mark.parametrize("task", DOCUMENTED["keys"])
def test_the_keys_and_configs_exist(task):
    assert set(DOCUMENTED["keys"][task].split()) <= set(key_names(config_class(task)))
    assert {name for name in DOCUMENTED["configs"] if name.startswith(task)} <= set(config_names(task))


def test_the_python_names_take_their_arguments():
    for path, shown in CALLS.items():
        taken = list(inspect.signature(find(path)).parameters)
        assert set(shown.split()) <= set(taken), path
    for path, shown in MEMBERS.items():
        kind = find(path)
        fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
        assert set(shown.split()) <= fields | set(dir(kind)), path
