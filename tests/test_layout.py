import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tercet.common.config import config_names, describe_keys
from tercet.common.config.cli import parse_args, resolve_config

ROOT = Path(__file__).resolve().parents[1]
LAYERS = ("api", "datasets", "models", "common")
TASKS = ("mesh", "cls", "seg")


def imports(path):
    """The full name of everything that a file imports, as a list of its parts."""
    package = ["tercet", *path.relative_to(ROOT).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else []
            module = node.module.split(".") if node.module else []
            yield from ([*start, *module, alias.name] for alias in node.names)


def test_imports_run_down_the_layers_under_one_name_and_nothing_imports_a_script():
    own_names = {*LAYERS, "benchmarks", *(f"train_{task}" for task in TASKS)}
    for depth, layer in enumerate(LAYERS):
        files = [*(ROOT / layer).rglob("*.py"), *(ROOT.glob("train_*.py") if depth == 0 else [])]
        for path in files:
            for name in imports(path):
                assert name[0] not in own_names, path
                assert name[0] != "tercet" or name[1] in (*LAYERS[depth:], "__version__"), path


def test_the_three_tasks_never_import_each_other_and_what_they_share_imports_none():
    for path in (ROOT / "models").rglob("*.py"):
        used = {name[2] for name in imports(path) if name[:2] == ["tercet", "models"]}
        assert used & set(TASKS) <= {path.relative_to(ROOT).parts[1]}, path


@pytest.mark.parametrize("task", TASKS)
def test_help_lists_stages_configs_and_examples_without_importing_torch(task):
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / f"train_{task}.py", "--help"], capture_output=True, text=True
    )
    assert all(word in shown.stdout for word in ("inspect ", f"{task}/small", f"python train_{task}.py"))
    assert shown.returncode == 0 and not re.search(r"\| +(torch|numpy)$", shown.stderr, re.MULTILINE)


@pytest.mark.parametrize("task", TASKS)
def test_every_config_resolves_and_every_key_is_explained_in_the_docs(task):
    kind = importlib.import_module(f"train_{task}").Config
    configs = {name: resolve_config(kind, parse_args(task, None, ["--config", name])) for name in config_names(task)}
    page = " ".join((ROOT / "docs/keys.md").read_text().split())
    for key, value, meaning in describe_keys(configs[f"{task}/default"]):
        assert meaning, f"{key} has no comment"
        assert " ".join(f"{key} {value} {meaning}".split()) in page, "run `make keys`"


def test_links_in_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
