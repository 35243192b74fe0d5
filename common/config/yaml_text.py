"""YAML as people type it, read without guessing types.

Plain YAML turns `no` into False and `1e-3` into a string. Here an unquoted value stays text
until the setting it is meant for says what type it has.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from tercet.common.errors import UserError
from tercet.common.text import decode

NULLS = ("", "~", "null", "none")
MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # aliases can multiply a small file


class Unquoted(str):
    """A value whose type is still open."""


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror})") from None
    if len(raw) > MAX_BYTES:
        raise UserError(f"{path}: a config file may hold at most {MAX_BYTES} bytes; is this the right file?")
    lines = decode(raw).replace("\u00a0", " ").rstrip("\x1a").splitlines()
    lines = ["" if line.startswith("```") else line for line in lines]  # as pasted from a Markdown page
    indents = [len(match[0]) for line in lines if (match := re.match(r" +(?=[^\s#])", line))]
    tab = min(indents, default=4)  # a tab among spaces stands for one level
    return parse_yaml("\n".join(line.expandtabs(tab) for line in lines), str(path))


def parse_yaml(text: str, source: str) -> Any:
    """Dicts, lists and strings. `source` names the text in errors."""
    budget = iter(range(MAX_VALUES))

    def build(node: yaml.Node, depth: int) -> Any:
        where = f"{source}, line {node.start_mark.line + 1}"
        if depth > MAX_DEPTH or next(budget, None) is None:
            raise UserError(f"{where}: nested deeper than {MAX_DEPTH} levels, or more than {MAX_VALUES} values")
        if not re.fullmatch(r"tag:yaml\.org,2002:\w+", node.tag):
            raise UserError(f"{where}: the tag {node.tag} is not supported; write a plain value")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Unquoted(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [build(item, depth + 1) for item in node.value]
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            where = f"{source}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise UserError(f"{where}: a key must be a plain name")
            if key.value in mapping:
                raise UserError(f"{where}: the key '{key.value}' is repeated; keep one of the two")
            mapping[key.value] = build(value, depth + 1)
        return mapping

    try:
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{source}{line}: not valid YAML ({error.problem})") from None
    except yaml.YAMLError as error:
        raise UserError(f"{source}: not valid YAML ({str(error).splitlines()[0]})") from None
    except RecursionError:
        raise UserError(f"{source}: nested deeper than {MAX_DEPTH} levels") from None
    return Unquoted("") if root is None else build(root, 0)
