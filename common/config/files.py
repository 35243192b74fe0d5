"""Config files: the shipped recipes, a user's own, and a run's config.yaml."""

import logging
from pathlib import Path
from typing import Any

import yaml

from tercet.common.errors import UserError
from tercet.common.files import write_text

from .tree import lay_over
from .upgrade import upgrade_config
from .yaml_text import NULLS, read_yaml

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
FORMAT_VERSION = 1


def config_names(task: str) -> list[str]:
    return sorted(f"{task}/{path.stem}" for path in (CONFIGS / task).glob("*.yaml"))


def is_shipped(path: Path) -> bool:
    return path.resolve().parent.parent == CONFIGS


def find_config(name: str, task: str, beside: Path = Path()) -> Path:
    """`name` is a path, `mesh/small`, or just `small`."""
    for folder in (beside, CONFIGS, CONFIGS / task):
        for path in (folder / name, folder / f"{name}.yaml"):
            if path.is_file():
                if path.parent.parent == CONFIGS and path.parent.name != task:
                    raise UserError(f"{name} is a config of train_{path.parent.name}.py, not of train_{task}.py")
                return path
    raise UserError(f"config '{name}' is neither a file nor one of {', '.join(config_names(task))}")


def read_config(path: Path, task: str) -> dict[str, Any]:
    """The file's values, laid over those of its `base:`."""
    values: dict[str, Any] = {}
    for _, layer in read_layers(path, task):
        values = lay_over(values, layer)
    return values


def read_layers(path: Path, task: str, children: tuple[Path, ...] = ()) -> list[tuple[Path, dict[str, Any]]]:
    """Each file of the chain of `base:`, with its own values, from the first base to `path`."""
    if path.resolve() in children:
        raise UserError(f"{path}: `base:` leads back to this file")
    values = read_yaml(path) or {}
    if not values:
        logging.getLogger("tercet").warning(f"{path} is empty, so it changes no setting")
    if not isinstance(values, dict):
        raise UserError(f"{path}: a config file holds `key: value` lines")
    written_by_a_run = "format_version" in values
    version = str(values.pop("format_version", FORMAT_VERSION))
    if not version.isdecimal() or int(version) > FORMAT_VERSION:
        raise UserError(f"{path}: format_version {version} is not one that this Tercet reads; upgrade it")
    base = values.pop("base", None)
    if base is None:
        return [(path, upgrade_config(task, values) if written_by_a_run else values)]
    if not isinstance(base, str):
        raise UserError(f"{path}: `base:` takes one config name or path")
    bases = read_layers(find_config(base, task, path.parent), task, (*children, path.resolve()))
    return [*bases, (path, values)]


def write_config(out: Path, settings: dict[str, Any]) -> None:
    class Quoting(yaml.SafeDumper):
        """Quotes our reader's spellings of null, and escapes the spaces that it would tidy away."""

    def text(dumper: yaml.SafeDumper, value: str) -> yaml.Node:
        odd = value.lower() in NULLS or not value.isprintable()
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, '"' if odd else None)

    Quoting.add_representer(str, text)
    values = {"format_version": FORMAT_VERSION, **settings}
    dumped = yaml.dump(values, Dumper=Quoting, sort_keys=False, allow_unicode=True, width=1 << 20)
    write_text(out / "config.yaml", dumped.replace("\u00a0", "\\_"))
