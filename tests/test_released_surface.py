"""Every public name, parameter, flag and config key of the first release still resolves.

surface.json was written from that release and is never regenerated. In it, `name=` is a parameter with a default.
"""

import inspect
import json
import os
import re
import subprocess
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SURFACE = json.loads((ROOT / "tests/fixtures/format-1/surface.json").read_text())
TASKS = ("mesh", "cls", "seg")


def check_calls(function, released):
    """Raises unless the released call binds by position, by keyword, and with its required arguments alone."""
    signature = inspect.signature(function)
    names = [name.rstrip("=") for name in released if not name.startswith("*")]
    positional = names[: next((i for i, name in enumerate(released) if name.startswith("*")), len(names))]
    bound = signature.bind(*positional, **{name: name for name in names[len(positional) :]}).arguments
    assert all(bound.get(name) == name for name in positional), f"the order is now {signature}"
    signature.bind(**dict.fromkeys(names))
    signature.bind(**{name: None for name in names if name in released})
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    assert inspect.Parameter.VAR_POSITIONAL in kinds or not any(re.match(r"\*\w", name) for name in released)
    assert inspect.Parameter.VAR_KEYWORD in kinds or not any(name.startswith("**") for name in released)


def broken(prefix):
    found = []
    for module, entries in SURFACE["modules"].items():
        if module.startswith("train_") if prefix else module in ("", "api"):  # these have one name only
            continue
        loaded = import_module((prefix + module).rstrip("."))
        assert Path(import_module((prefix or "models").rstrip(".")).__file__).resolve().is_relative_to(ROOT)
        for entry in entries.split():
            name, is_call, parameters = entry.rstrip(")").partition("(")
            if module.startswith("train_") and "run" in re.split(r"\W", parameters):
                continue  # the loop itself, which is each script's own: test_released.py runs users' copies of it
            try:
                value = reduce(getattr, name.split("."), loaded)
                if is_call:
                    check_calls(value, parameters.split(",") if parameters else [])
            except (AttributeError, AssertionError, TypeError) as error:
                found.append(f"{module}.{entry}: {error}")
    return found


def test_released_names_resolve_and_released_calls_bind_in_a_checkout():
    assert broken("") == []


def test_released_names_resolve_and_released_calls_bind_under_the_package_name(tmp_path):
    (tmp_path / "tercet").symlink_to(ROOT)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, __file__], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "changed", [lambda b, a, c=0: 0, lambda a, x, c=0: 0, lambda a, b, c: 0, lambda a, b: 0, lambda a, b, c=0, *, d: 0]
)
def test_the_check_notices_a_changed_signature(changed):
    check_calls(lambda a, b, c=0, d=0: 0, ["a", "b", "c="])
    with pytest.raises((AssertionError, TypeError)):
        check_calls(changed, ["a", "b", "c="])


@pytest.mark.parametrize("task", TASKS)
def test_released_flags_and_config_keys_are_still_taken(task, capsys):
    cli, config = import_module("common.cli"), import_module("common.config")
    with pytest.raises(SystemExit):
        cli.parse_args(task, None, ["--help"])
    assert set(SURFACE["flags"][task].split()) <= set(re.findall(r"[\w-]+", capsys.readouterr().out))
    keys = config.flatten(config.to_dict(import_module(f"train_{task}").Config()))
    assert set(SURFACE["keys"][task].split()) <= set(keys)


if __name__ == "__main__":
    sys.exit("\n".join(broken("tercet.")) or None)
