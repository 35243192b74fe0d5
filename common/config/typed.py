"""From nested dicts to dataclasses, with every key, type and range checked, and back."""

import dataclasses
import difflib
import inspect
import json
import math
import re
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from tercet.common.errors import UserError

from .ranges import check_range
from .tree import flatten
from .yaml_text import NULLS, Unquoted

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
KIND_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", type(None): "null"}

T = TypeVar("T")


def key_names(kind: type) -> list[str]:
    return [key for key, _, _ in _leaves(kind)]


def from_dict(kind: type[T], values: dict[str, Any]) -> T:
    """Build the dataclass `kind`, refusing unknown keys and wrong types."""
    return _convert(kind, values, "", key_names(kind))


def to_dict(config: Any) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(config)))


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
    origin = get_origin(kind)
    arguments = get_args(kind)
    if hasattr(value, "tolist"):  # a program may give NumPy's or torch's numbers and arrays
        value = value.tolist()
    elif isinstance(value, Path):
        value = str(value)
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
    hints = get_type_hints(kind)
    prefix = f"{key}." if key else ""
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
    origin = get_origin(kind)
    arguments = get_args(kind)
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin in (Union, types.UnionType):
        return " or ".join(map(_describe, arguments))
    if origin in (list, tuple):
        return f"a list of {len(arguments)} values" if origin is tuple and ... not in arguments else "a list"
    return KIND_NAMES.get(kind, "a section of `key: value` lines")
