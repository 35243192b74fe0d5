import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from common.config import config_names, describe_keys, key_names, recipes_newer_keys
from common.config.cli import parse_args, resolve_config
from common.errors import UserError

ROOT = Path(__file__).resolve().parents[1]
PACKAGES, TASKS = ("common", "models", "datasets"), ("mesh", "cls", "seg")


def imports(path):
    """(top-level name, or None if relative; how many folders a relative import climbs)."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name.split(".")[0], 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield None if node.level else node.module.split(".")[0], node.level


def test_packages_do_not_import_each_other_and_no_script_imports_another():
    ours = {*PACKAGES, "tercet", "benchmarks", *(f"train_{task}" for task in TASKS)}
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for name, level in imports(path):
            assert name not in ours and level < len(path.relative_to(ROOT).parts), path
    for task in TASKS:
        assert {name for name, _ in imports(ROOT / f"train_{task}.py")} & ours == set(PACKAGES)


def test_the_three_tasks_import_geometry_and_never_each_other():
    used = {folder: set() for folder in (*TASKS, "geometry")}
    for folder, others in used.items():
        for path in (ROOT / "models" / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.level == len(path.relative_to(ROOT / "models").parts):
                    others |= {node.module.split(".")[0]} if node.module else {alias.name for alias in node.names}
        assert not others & set(TASKS) - {folder}, folder
    assert all("geometry" in used[task] for task in TASKS)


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
    assert recipes_newer_keys(task) <= set(key_names(kind))
    page = " ".join((ROOT / "docs/keys.md").read_text().split())
    for key, value, meaning in describe_keys(configs[f"{task}/default"]):
        assert meaning, f"{key} has no comment"
        assert " ".join(f"{key} {value} {meaning}".split()) in page, "run `make keys`"


def test_keys_for_new_runs_apply_inside_tables_too_and_a_misspelt_one_is_refused(tmp_path):
    def resolve(line):
        (tmp_path / "own.yaml").write_text(f"for_new_runs:\n  {line}\n")
        words = ["--config", str(tmp_path / "own.yaml"), "--out", str(tmp_path / "run")]
        return resolve_config(importlib.import_module("train_mesh").Config, parse_args("mesh", None, words))

    assert resolve("optim: {groups: {decoder: {lr: 0.5}}}").optim.groups["decoder"].lr == 0.5
    with pytest.raises(UserError, match="own.yaml: unknown key 'train.epoch'; did you mean 'train.epochs'"):
        resolve("train: {epoch: 3}")


def test_links_in_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
