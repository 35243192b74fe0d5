"""Every script's real settings: their ranges, and their way through config.yaml and the weights."""

import dataclasses
import importlib
import json
import types
from typing import Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from tercet.common.config import (
    apply_overrides,
    config_names,
    flatten,
    from_dict,
    merge,
    read_config,
    to_dict,
    write_config,
)
from tercet.common.config.cli import parse_args, resolve_config
from tercet.common.optim import OptimConfig, lr_array
from tercet.common.weights import read_weights, write_weights

TASKS = ("mesh", "cls", "seg")
WORDS = st.sampled_from(
    ["null", "None", "nULL", "~", "", "no", "1e3", "a\tb", "a\u00a0b", " a", "#", "é", "\udcff", "a\nb"]
)
SIGNED = {"data.label_ids", "data.ignore_labels", "data.no_instance", "predict.guidance", "predict.warn_distance"}


def kind_of(task):
    return importlib.import_module(f"train_{task}").Config


def leaves(kind, prefix=""):
    for name, hint in get_type_hints(kind).items():
        yield from leaves(hint, f"{prefix}{name}.") if dataclasses.is_dataclass(hint) else [(prefix + name, hint)]


def options(hint):
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


def values_of(hint):
    origin, arguments = get_origin(hint), get_args(hint)
    if len(options(hint)) > 1:
        return st.one_of(*map(values_of, arguments))
    if origin is Literal:
        return st.sampled_from(arguments)
    if origin in (list, tuple):
        sizes = {"min_size": len(arguments), "max_size": len(arguments)} if origin is tuple else {"max_size": 4}
        return st.lists(values_of(arguments[0]), **sizes)
    if origin is dict:
        return st.dictionaries(st.sampled_from(["no", "1", "a.b", "null"]), values_of(arguments[1]), max_size=2)
    if dataclasses.is_dataclass(hint):
        return st.fixed_dictionaries({name: values_of(kind) for name, kind in get_type_hints(hint).items()})
    plain = {int: st.integers(0, 64), float: st.floats(0, 1), bool: st.booleans(), str: WORDS | st.text(max_size=8)}
    return plain.get(hint, st.none())


def saved_and_loaded(config, task, folder):
    write_config(folder, to_dict(config))
    write_weights(folder / "w.safetensors", {"a": torch.zeros(1)}, {"task": task, "config": to_dict(config)})
    stored = read_config(folder / "config.yaml", task), read_weights(folder / "w.safetensors").config
    return [from_dict(type(config), values) for values in stored]


@pytest.mark.parametrize("task", TASKS)
def test_every_shipped_config_survives_saving_and_loading(task, tmp_path):
    for name in config_names(task):
        config = resolve_config(kind_of(task), parse_args(task, None, ["--config", name]))
        assert saved_and_loaded(config, task, tmp_path) == [config, config]


@pytest.mark.parametrize("task", TASKS)
@given(data=st.data())
def test_any_config_survives_saving_and_loading(task, tmp_path_factory, data):
    kind, values = kind_of(task), {}
    wordy = [leaf for leaf in leaves(kind) if "str" in str(leaf[1]) or "None" in str(leaf[1])]
    for key, hint in data.draw(
        st.lists(st.sampled_from(wordy) | st.sampled_from(list(leaves(kind))), min_size=6, max_size=6)
    ):
        change = data.draw(values_of(hint), label=key)
        for part in reversed(key.split(".")):
            change = {part: change}
        try:
            from_dict(kind, merge(values, change))
            values = merge(values, change)
        except ValueError as error:
            assert error.exit_status == 2
    config = from_dict(kind, values)
    lone = [flatten(values).get(key) for key in ("data.read.columns", "predict.classes")]
    assume(not any(isinstance(words, list) and len(words) == 1 for words in lone))  # see the next test
    assert saved_and_loaded(config, task, tmp_path_factory.mktemp("config")) == [config, config]


def test_what_the_first_release_stored_for_null_and_for_a_file_opens_as_meant(tmp_path):
    config = kind_of("cls")()
    config.data.read.columns, config.predict.classes = ["null"], ["null"]
    assert saved_and_loaded(config, "cls", tmp_path) == [kind_of("cls")()] * 2
    config.predict.classes = ["names.txt"]
    assert [found.predict.classes for found in saved_and_loaded(config, "cls", tmp_path)] == ["names.txt"] * 2
    typed = from_dict(kind_of("cls"), apply_overrides({}, ["predict.classes=null", "data.holdout=null"]))
    assert (typed.predict.classes, typed.data.holdout) == (None, [])


@pytest.mark.parametrize("task", TASKS)
def test_every_number_has_a_range(task):
    kind, tried = kind_of(task), 0
    for key, hint in leaves(kind):
        for option in options(hint):
            items = options(get_args(option)[0]) if get_origin(option) in (list, tuple) else (option,)
            if not {int, float} & set(items):
                continue
            for number in [10**400, 2**70 if int in items else 1e300, -(2**70), *[-1] * (key not in SIGNED)]:
                value = number if items == (option,) else [number] * len(get_args(option))
                value = [0, number, 0.5, 9] if len(items) == 2 else value  # a schedule
                with pytest.raises(ValueError, match=key.split(".")[-1]) as refusal:
                    from_dict(kind, apply_overrides({}, [f"{key}={json.dumps(value)}"]))
                assert refusal.value.exit_status == 2
                tried += 1
    assert tried > 200


@pytest.mark.parametrize("schedule", ["cosine", "restarts", "polynomial", "step", "constant"])
def test_the_rates_of_an_endless_run_are_not_listed(schedule, monkeypatch):
    config = OptimConfig(schedule=schedule, warmup_steps=10)
    endless, listed = lr_array(config, 10**12, 7), lr_array(config, 100, 7)
    assert len(endless) == 10**12 and float(endless[5]) == 5e-4 and float(endless[10]) == pytest.approx(1e-3)
    monkeypatch.setattr("tercet.common.optim.MAX_LISTED", 0)
    unlisted = lr_array(config, 100, 7)
    assert [unlisted[step] for step in range(100)] == pytest.approx(listed, rel=1e-12) and np.allclose(unlisted, listed)


def test_relative_data_paths_are_stored_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = [resolve_config(kind_of(task), parse_args(task, None, ["data.path=mine"])).data.path for task in TASKS]
    assert found == [[str(tmp_path / "mine")], str(tmp_path / "mine"), str(tmp_path / "mine")]


def test_a_length_in_epochs_overrules_its_bases_in_steps_and_numpy_values_are_numbers(tmp_path):
    (tmp_path / "own.yaml").write_text("base: mesh/small\ntrain: {epochs: 3}\noptim: {warmup_ratio: 0.5}\n")
    config = resolve_config(kind_of("mesh"), parse_args("mesh", None, ["--config", str(tmp_path / "own.yaml")]))
    assert (config.train.epochs, config.train.max_steps, config.optim.warmup_steps) == (3, None, 0)
    given = {"faces": np.int64(100), "top_p": np.float32(0.5), "lods": np.array([50, 20]), "clean": np.bool_(True)}
    predict = from_dict(kind_of("mesh"), {"predict": given}).predict
    assert (predict.faces, predict.top_p, predict.lods, predict.clean) == (100, 0.5, [50, 20], True)
