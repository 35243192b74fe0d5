"""The command line of all three scripts. Nothing heavy is imported here, so `--help` answers at once."""

import argparse
import gc
import logging
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args, get_type_hints

from tercet.common.errors import UserError
from tercet.common.files import RECIPES, read_marker, run_task
from tercet.common.shipped import FOLDER, default_weights, resolve_name

from .files import config_names, find_config, is_shipped, read_config, read_layers
from .tree import apply_overrides, lay_over, merge
from .typed import describe_keys, from_dict

STAGES = """stages:
  train     the default; an --out that holds a run resumes it, --weights warm-starts a new one
  eval      score --weights on data.split of --data, and write <out>/eval.json
  predict   run --weights, or else the shipped ones, on the --input files or folders
  inspect   describe the --input files, or the data set in --data, as JSON
"""

SCENE = """Turn a scan into named, closed, textured objects, each where it stood. It writes <stem>.glb, .csv and .html.

examples:
  tercet scene --input scan.ply --out out
  tercet scene --input scan.ply scene.format=mjcf data.scale=0.001
  tercet scene --input scans --seg runs/parts 'predict.classes=[mug,bowl,cereal box]'
"""
MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
TAKE_PATHS = ("--config", "--data", "--out", "--weights", "--input", "--seg", "--cls", "--mesh")

T = TypeVar("T")


def parse_args(task: str, description: str | None, argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog=f"train_{task}.py",
        usage="%(prog)s [train|eval|predict|inspect] [options] [key.sub=value ...]",
        description=description,
        epilog=f"{STAGES}\nconfigs:\n  " + "\n  ".join(config_names(task)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    stages = ["train", "eval", "predict", "inspect"]
    parser.add_argument("stage", nargs="?", default="train", choices=stages, metavar="stage", help="see below")
    parser.add_argument("--config", metavar="NAME_OR_FILE", help="one of the configs below, or a YAML file")
    parser.add_argument("--data", metavar="PATH", help="a folder of your files (default: built-in data)", **MANY)
    parser.add_argument("--out", metavar="DIR", type=Path, help=f"where results go (default: runs/{task})")
    parser.add_argument("--weights", metavar="RUN_OR_FILE", type=Path, help="a run, a weights file, or pretrained")
    parser.add_argument("--input", metavar="PATH", type=Path, help="files or folders to work on", **MANY)
    args = _parse(parser, sys.argv[1:] if argv is None else argv)
    args.task = task
    args.weights_note = None
    is_named = bool(args.weights) and args.weights != Path("pretrained")
    if args.weights:
        args.weights = resolve_name(args.weights, task)
    elif args.stage == "predict" and args.input and not args.config:
        args.weights, args.weights_note = default_weights(task, out_folder(args))
    args.any_shipped = not is_named and bool(args.weights) and args.weights.parent == FOLDER  # a task may have several
    return args


def parse_scene_args(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tercet scene",
        usage="%(prog)s --input PATH ... [options] [key.sub=value ...]",
        description=SCENE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--input", metavar="PATH", type=Path, help="scans, or folders of them", **MANY)
    parser.add_argument("--out", metavar="DIR", type=Path, default=Path("out"), help="where results go (default: out)")
    for task, job in (("seg", "finds the objects"), ("cls", "names them"), ("mesh", "makes their meshes")):
        parser.add_argument(f"--{task}", metavar="RUN_OR_FILE", type=Path, help=f"what {job} (default: pretrained)")
    return _parse(parser, argv)


def _parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """Adds the flags that every command has, and takes the `key=value` words out as `overrides`."""
    # Before torch loads OpenMP: threads that spin while they wait crawl as soon as another program takes a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    gc.set_threshold(50_000)  # at Python's 700, a quarter of the time of the imports goes on looking for garbage
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"], help="default: auto")
    parser.add_argument("--overwrite", action="store_true", help="let results replace files that Tercet did not write")
    parser.add_argument("--keys", action="store_true", help="print every key with its value and meaning")
    overrides = [
        word
        for before, word in zip(["", *argv], argv, strict=False)
        if re.match(r"[A-Za-z_][\w.]*=", word) and before not in TAKE_PATHS and not os.path.exists(word)
    ]
    args = parser.parse_args([word for word in argv if word not in overrides])
    args.overrides = overrides
    return args


def resolve_config(kind: type[T], args: argparse.Namespace, stored: dict[str, Any] | None = None) -> T:
    """The settings of this command.

    They start from `--config`; without it from `stored` (the settings in a weights file), from the run
    being resumed, or from the task's default. `--data` and then `key=value` arguments are laid on top.
    """
    values = _from_files(args, stored)
    if args.data:
        kinds = get_type_hints(get_type_hints(kind)["data"])["path"]
        if len(args.data) > 1 and list[str] not in (kinds, *get_args(kinds)):
            raise UserError(f"--data takes one folder in train_{args.task}.py, not {len(args.data)}")
        many = len(args.data) > 1 or kinds == list[str]
        values = merge(values, {"data": {"path": args.data if many else args.data[0]}})
    try:
        config = from_dict(kind, apply_overrides(values, args.overrides))
    except UserError as error:
        typed_here = any(override.partition("=")[0] in str(error) for override in args.overrides)
        raise UserError(
            str(error) if typed_here or not args.config else f"{find_config(args.config, args.task)}: {error}"
        ) from None
    data = getattr(config, "data", None)
    for key in ("path", "captions", "val"):  # so that the run finds them from any folder
        if given := getattr(data, key, None):
            setattr(data, key, [*map(_absolute, given)] if isinstance(given, list) else _absolute(given))
    if args.keys:
        print_keys(config)
    if note := getattr(args, "weights_note", None):
        logging.getLogger("tercet").info(note)
    return config


def _from_files(args: argparse.Namespace, stored: dict[str, Any] | None) -> dict[str, Any]:
    out = out_folder(args)
    task = args.task
    marker = read_marker(out) if args.stage == "train" else None
    if marker and marker["task"] != task and not args.keys:
        raise UserError(f"{out} holds a run of train_{marker['task']}.py; choose another --out")
    resuming = marker is not None and marker["task"] == task and (out / "config.yaml").exists()
    if not args.config:
        if stored is not None:
            return stored
        return read_config(out / "config.yaml" if resuming else find_config(f"{task}/default", task), task)

    # The shipped recipes change from release to release. A run goes on with the one that it began with.
    older_run = resuming and marker is not None and marker.get("recipes") != RECIPES
    if older_run:
        logging.getLogger("tercet").info(f"{out} is an earlier release's run, and keeps the recipe in its config.yaml")
    values = read_config(out / "config.yaml", task) if older_run else stored or {}
    for path, layer in read_layers(find_config(args.config, task), task):
        if is_shipped(path) and older_run:
            continue
        if is_shipped(path) and stored:
            layer.pop("model", None)  # the weights say what their model is
        values = lay_over(values, layer)
    return values


def print_keys(config: Any) -> NoReturn:
    for key, value, meaning in describe_keys(config):
        print(f"{key:<30} {value:<18} {meaning}")
    sys.exit(0)


def needs_weights(args: argparse.Namespace) -> bool:
    """Whether the stage runs a trained model. `eval --input` scores files that were made earlier."""
    scores_a_model = args.stage == "eval" and (args.weights is not None or not args.input)
    return not args.keys and (args.stage == "predict" or scores_a_model)


def out_folder(args: argparse.Namespace) -> Path:
    if args.out:
        return args.out
    if args.stage == "eval" and args.weights:
        folder = args.weights if args.weights.is_dir() else args.weights.parent
        if run_task(folder):
            return folder
    return Path("runs") / args.task if args.stage == "train" else Path("out")


def _absolute(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))
