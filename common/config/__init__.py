"""Typed settings: dataclasses filled from YAML files and from `key.sub=value` arguments."""

import dataclasses
import difflib
import inspect
import json
import logging
import math
import re
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from tercet.common.errors import UserError

from .ranges import check_range
from .yaml_text import Unquoted, parse_yaml, read_yaml

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
FORMAT_VERSION = 1
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NULLS = ("", "~", "null", "none")
KIND_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", type(None): "null"}

T = TypeVar("T")


def config_names(task: str) -> list[str]:
    return sorted(f"{task}/{path.stem}" for path in (CONFIGS / task).glob("*.yaml"))


def find_config(name: str, task: str, beside: Path = Path()) -> Path:
    """`name` is a path, `mesh/small`, or just `small`."""
    for folder in (beside, CONFIGS, CONFIGS / task):
        for path in (folder / name, folder / f"{name}.yaml"):
            if path.is_file():
                if path.parent.parent == CONFIGS and path.parent.name != task:
                    raise UserError(f"{name} is a config of train_{path.parent.name}.py, not of train_{task}.py")
                return path
    raise UserError(f"config '{name}' is neither a file nor one of {', '.join(config_names(task))}")


def read_config(
    path: Path, task: str, children: tuple[Path, ...] = (), newer: Callable[[str], bool] = bool
) -> dict[str, Any]:
    """The file's values, laid over those of its `base:`. `newer` chooses which keys of `for_new_runs:` apply."""
    if path.resolve() in children:
        raise UserError(f"{path}: `base:` leads back to this file")
    if not (values := read_yaml(path) or {}):
        logging.getLogger("tercet").warning(f"{path} is empty, so it changes no setting")
    if not isinstance(values, dict):
        raise UserError(f"{path}: a config file holds `key: value` lines")
    version = str(values.pop("format_version", FORMAT_VERSION))
    if not version.isdecimal() or int(version) > FORMAT_VERSION:
        raise UserError(f"{path}: format_version {version} is not one that this Tercet reads; upgrade it")
    if not isinstance(later := values.pop("for_new_runs", {}), dict):
        raise UserError(f"{path}: `for_new_runs:` takes a section of `key: value` lines")
    for key, value in flatten(later).items():
        values = merge(values, _nested(key, value)) if newer(key) else values
    base = values.pop("base", None)
    if base is None:
        return mend_stored(merge({}, values))
    if not isinstance(base, str):
        raise UserError(f"{path}: `base:` takes one config name or path")
    return merge(
        read_config(find_config(base, task, path.parent), task, (*children, path.resolve()), newer), mend_stored(values)
    )


def recipes_newer_keys(task: str) -> set[str]:
    """The keys under `for_new_runs:` in the shipped configs."""
    sections = (read_yaml(path).get("for_new_runs", {}) for path in (CONFIGS / task).glob("*.yaml"))
    return {key for section in sections for key in flatten(section)}


def mend_stored(values: dict[str, Any]) -> dict[str, Any]:
    """Undo what the first release stored for two keys: a list of one word, where that was null or a file's name."""
    mended = {key: mend_stored(value) if isinstance(value, dict) else value for key, value in values.items()}
    for key in ("columns", "classes"):
        if isinstance(words := mended.get(key), list) and len(words) == 1 and isinstance(words[0], str):
            is_file = key == "classes" and words[0].lower().endswith(".txt")
            mended[key] = None if words[0].lower() in NULLS else words[0] if is_file else words
    return mended


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            value = merge(merged[key], value)
        elif isinstance(value, Unquoted) and not value and isinstance(merged.get(key), dict):
            continue  # a section whose lines are all commented out
        merged[key] = value
    return merged


def apply_overrides(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        key, _, text = override.partition("=")
        # Only lists, mappings and quoted text go through YAML, so a `#` or `: ` in a path stays as typed.
        value: Any = parse_yaml(text, key) if text.startswith(("[", "{", '"', "'")) else Unquoted(text)
        values = merge(values, _nested(key, value))
    return values


def _nested(key: str, value: Any) -> dict[str, Any]:
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def key_names(kind: type) -> list[str]:
    return [key for key, _, _ in _leaves(kind)]


def from_dict(kind: type[T], values: dict[str, Any]) -> T:
    """Build the dataclass `kind`, refusing unknown keys and wrong types."""
    return _convert(kind, values, "", key_names(kind))


def to_dict(config: Any) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(config)))


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat.update(flatten(value, f"{prefix}{key}.") if isinstance(value, dict) and value else {prefix + key: value})
    return flat


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    before, after = flatten(old), flatten(new)
    changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    return [f"{key}: {before.get(key)} -> {after.get(key)}" for key in changed]


def describe_keys(config: Any) -> list[tuple[str, str, str]]:
    """(key, value, meaning) for every setting. The meaning is the comment beside the field."""
    rows = []
    for key, owner, name in _leaves(type(config)):
        value = to_dict(config)
        for part in key.split("."):
            value = (value or {}).get(part)  # type: ignore[assignment]
        source = "\n".join(inspect.getsource(cls) for cls in owner.__mro__ if dataclasses.is_dataclass(cls))
        comment = re.search(rf"^    {name}:(?:.|\n {{5}}|\n    [)\]])*?  # (.*)$", source, re.MULTILINE)
        rows.append((key, json.dumps(value), comment[1] if comment else ""))
    return rows


def require(condition: bool, key: str, value: Any, rule: str) -> None:
    if not condition:
        raise UserError(f"{key} is {value}, but must be {rule}")


def _leaves(kind: Any, prefix: str = "") -> Iterator[tuple[str, type, str]]:
    hints = get_type_hints(kind)
    for field in dataclasses.fields(kind):
        if dataclasses.is_dataclass(hints[field.name]):
            yield from _leaves(hints[field.name], f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, kind, field.name


class _WrongType(UserError):
    pass


def _convert(kind: Any, value: Any, key: str, valid_keys: list[str]) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if dataclasses.is_dataclass(kind) and (isinstance(value, dict) or value == ""):
        return _convert_section(kind, value or {}, key, valid_keys)
    if origin in (Union, types.UnionType):
        # From the choosiest on: text accepts anything unquoted, and a list takes any lone value as its one item.
        choosy = {Literal: 0, type(None): 1, str: 3, list: 4}
        for option in sorted(arguments, key=lambda option: choosy.get(get_origin(option) or option, 2)):
            try:
                return _convert(option, value, key, valid_keys)
            except _WrongType:
                continue
    elif origin is Literal:
        for option in arguments:
            if str(option) == str(value):
                return option
    elif origin in (list, tuple):
        nothing = value in ("", None) or (isinstance(value, Unquoted) and value in ("~", "null"))
        items = value if isinstance(value, list | tuple) else [] if nothing else [value]
        kinds = arguments if origin is tuple and arguments[-1] is not ... else arguments[:1] * len(items)
        if len(kinds) == len(items):
            return origin(_convert(*pair, key, valid_keys) for pair in zip(kinds, items, strict=True))
    elif origin is dict and isinstance(value, dict):
        return {
            _convert(arguments[0], Unquoted(name), key, valid_keys): _convert(
                arguments[1], item, f"{key}.{name}", valid_keys
            )
            for name, item in value.items()
        }
    elif kind in KIND_NAMES:
        parsed = _parse_scalar(kind, value) if isinstance(value, Unquoted) else value
        if kind is float and type(parsed) is int and abs(parsed) < 1e308:
            return float(parsed)
        if type(parsed) is kind and (kind is not float or math.isfinite(parsed)):
            return parsed
    quoted = type(value) is str and not isinstance(_parse_scalar(float, value), str)
    raise _WrongType(f"{key} must be {_describe(kind)}, not {value!r}" + "; leave out the quotes" * quoted)


def _convert_section(kind: Any, values: dict[str, Any], key: str, valid_keys: list[str]) -> Any:
    hints, prefix = get_type_hints(kind), f"{key}." if key else ""
    # `from` cannot name a field, so the field `from_` answers to it.
    fields = {name: field.name for field in dataclasses.fields(kind) for name in (field.name, field.name.rstrip("_"))}
    for name, value in values.items():
        if name not in fields:
            typed = next(iter(flatten({prefix + name: value})))
            options = [*valid_keys, *(prefix + field for field in fields)]
            same_name = [option for option in valid_keys if option.split(".")[-1] == typed.split(".")[-1]]
            nearest = difflib.get_close_matches(typed, same_name or options, 1, 0)[0]
            remedy = "in a file, indent it under its section" if nearest == typed else f"did you mean '{nearest}'?"
            raise UserError(f"unknown key '{typed}'; {remedy}")
    converted = {
        fields[name]: _convert(hints[fields[name]], value, prefix + name, valid_keys) for name, value in values.items()
    }
    for field in dataclasses.fields(kind):
        if field.name not in converted and field.default is field.default_factory is dataclasses.MISSING:
            raise UserError(f"{prefix}{field.name.rstrip('_')} is missing")
    section = kind(**converted)  # its own checks come first, as they can say more
    for name, value in converted.items():
        check_range(prefix + name, value, scheduled=list[int | float] in get_args(hints[name]))
    return section


def _parse_scalar(kind: type, text: str) -> Any:
    """The value of type `kind` that `text` spells, or else the text itself."""
    if kind is bool:
        return BOOLEANS.get(text.lower(), text)
    if kind is type(None):
        return None if text.lower() in NULLS else text
    try:
        return kind(text)
    except ValueError:
        return text


def _describe(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin in (Union, types.UnionType):
        return " or ".join(map(_describe, arguments))
    if origin in (list, tuple):
        return f"a list of {len(arguments)} values" if origin is tuple and ... not in arguments else "a list"
    return KIND_NAMES.get(kind, "a section of `key: value` lines")
