from dataclasses import dataclass, field
from typing import Literal

import pytest

from tercet.common.config import (
    apply_overrides,
    describe_keys,
    differences,
    from_dict,
    read_config,
    to_dict,
    write_config,
)
from tercet.common.config.cli import out_folder, parse_args, resolve_config
from tercet.common.config.settings import TrainConfig
from tercet.common.errors import UserError
from tercet.common.optim import OptimConfig
from tercet.common.warm_start import WarmStartConfig


@dataclass
class Data:
    path: str | None = None  # where
    names: list[str] = field(default_factory=list)  # classes
    weight: float | list[int | float] = 1.0  # may be scheduled
    mode: Literal["none", "loss"] | None = "loss"  # how


@dataclass
class Config:
    seed: int = 0  # the seed
    data: Data = field(default_factory=Data)
    train: TrainConfig = field(default_factory=TrainConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    warm_start: WarmStartConfig = field(default_factory=WarmStartConfig)


def load(tmp_path, content, *overrides):
    (tmp_path / "c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return from_dict(Config, apply_overrides(read_config(tmp_path / "c.yaml", "mesh"), overrides))


def test_a_value_takes_the_type_of_its_setting(tmp_path):
    config = load(tmp_path, "optim: {lr: 1e-3, clip: 2}\ndata: {names: [no, 1, =A1, 1e3, null, 007], mode: none}")
    assert (config.optim.lr, config.optim.clip, config.data.mode) == (0.001, 2.0, "none")
    assert config.data.names == ["no", "1", "=A1", "1e3", "null", "007"]


def test_schedules_keep_integers_and_floats_apart(tmp_path):
    weight = load(tmp_path, "", "data.weight=[0, 1e-2, 1, 2.0]").data.weight
    assert [(value, type(value)) for value in weight] == [(0, int), (0.01, float), (1, int), (2.0, float)]


def test_base_then_file_then_overrides(tmp_path):
    (tmp_path / "parent.yaml").write_text("seed: 5\ntrain: {epochs: 3, batch_size: 2, max_steps: 9}\noptim: {lr: 2}")
    config = load(tmp_path, "base: parent\ntrain: {epochs: 4}\noptim:\n", "train.batch_size=7", "train.max_steps=null")
    assert (config.seed, config.train.epochs, config.train.batch_size, config.optim.lr) == (5, 4, 7, 2)
    assert config.train.max_steps is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_editors_save_them(tmp_path, encoding):
    config = load(tmp_path, "# café\r\ndata:\r\n\tnames: [été]\t# tab\r\nseed:\t3\r\n".encode(encoding))
    assert (config.data.names, config.seed) == (["été"], 3)


def test_a_markdown_fence_is_passed_over(tmp_path):
    assert load(tmp_path, "```yaml\nseed: 4\n```\n").seed == 4


def test_a_tab_among_spaces_is_one_level(tmp_path):
    config = load(tmp_path, "train:\n  epochs: 4\n\tbatch_size: 3\n")
    assert (config.train.epochs, config.train.batch_size) == (4, 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("train: {epoch: 3}", "'train.epoch'; did you mean 'train.epochs'"),
        ("lr: 3", "did you mean 'optim.lr'"),
        ("trian: {epochs: 3}", "did you mean 'train.epochs'"),
        ("train: {epochs: 1.5}", "train.epochs must be a whole number"),
        ("train: {epochs: '3'}", "leave out the quotes"),
        ("train: {epochs: true}", "train.epochs must be a whole number"),
        ("optim: {lr: nan}", "optim.lr must be a number"),
        ("optim: {betas: [0.9]}", "a list of 2"),
        ("train: {precision: fp8}", "one of fp32, bf16"),
        ("train: {batch_size: 0}", "train.batch_size is 0"),
        ("train: 3", "train must be a section"),
        ("seed: 1\nseed: 2", "line 2: the key 'seed' is repeated"),
        ("seed: !!python/object/apply:os.getpid []", "tag"),
        ("seed: [", "not valid YAML"),
        ("seed: " + "[" * 40 + "]" * 40, "nested deeper"),
        ("seed: " + "[" * 5000 + "]" * 5000, "nested deeper"),
        ("seed: &a [*a]", "nested deeper"),
        ("- 1", "key: value"),
        ("base: c.yaml", "leads back"),
        ("base: nowhere", "neither a file"),
        ("format_version: 99", "upgrade"),
        ("warm_start: {remap: [{to: b}]}", "warm_start.remap.from is missing"),
    ],
)
def test_bad_files_are_refused_by_name(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, content)


def test_a_written_config_reads_back_the_same(tmp_path):
    overrides = [
        "data.path='None'",
        "data.names=[no, '1']",
        "optim.groups.a.lr=1e-8",
        "warm_start.remap=[{from: a, to: b}]",
    ]
    config = load(tmp_path, "", *overrides, "data.weight=[0, 1, 2, 3.0]")
    write_config(tmp_path, to_dict(config))
    assert from_dict(Config, read_config(tmp_path / "config.yaml", "toy")) == config
    assert config.warm_start.remap[0].from_ == "a" and config.data.path == "None"


def test_keys_come_with_their_meaning():
    rows = {key: rest for key, *rest in describe_keys(Config())}
    assert rows["data.path"] == ["null", "where"] and all(meaning for _, meaning in rows.values())
    assert differences({"a": {"b": 1, "c": 2}}, {"a": {"b": 3, "c": 2}}) == ["a.b: 1 -> 3"]


def test_overrides_may_stand_anywhere_on_the_command_line(tmp_path):
    (tmp_path / "c.yaml").write_text("")
    words = [
        "seed=2",
        "eval",
        "--input",
        "a.ply",
        "b.ply",
        "optim.lr=1",
        "--out",
        "lr=3",
        "--config",
        str(tmp_path / "c.yaml"),
    ]
    args = parse_args("mesh", None, [*words, "--data", str(tmp_path)])
    assert (args.stage, [path.name for path in args.input], str(out_folder(args))) == (
        "eval",
        ["a.ply", "b.ply"],
        "lr=3",
    )
    config = resolve_config(Config, args)
    assert (config.seed, config.optim.lr, config.data.path) == (2, 1, str(tmp_path))
    with pytest.raises(UserError, match="train_seg.py"):
        resolve_config(Config, parse_args("mesh", None, ["--config", "seg/small"]))


def test_typed_epochs_beat_a_files_max_steps_and_eval_stays_out_of_other_runs(tmp_path):
    (tmp_path / "c.yaml").write_text("train: {max_steps: 9}")
    for words, steps in (([], 9), (["train.epochs=2"], None), (["train.max_steps=5", "train.epochs=2"], 5)):
        args = parse_args("mesh", None, ["--config", str(tmp_path / "c.yaml"), *words])
        assert resolve_config(Config, args).train.max_steps == steps
    args = parse_args("mesh", None, ["eval", "--weights", str(tmp_path / "model.safetensors")])
    assert out_folder(args).name == "out"
    (tmp_path / "run.json").write_text('{"format_version": 1, "task": "mesh", "id": "1"}')
    assert out_folder(args) == tmp_path
