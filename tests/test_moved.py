"""The import hook, on a small tree with a table of its own."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
TABLE = """
MOVED = {
    "models.gone": "models.new models.other",
    "models.gone:before": ":after",
    "models.grown": "models.grown.inner",
    "models.kept:Old": "legacy",
}
KEYWORDS = {"models.gone": {"site": "partial"}}
"""
FILES = {
    "__init__.py": "",
    "legacy.py": "class Old: ...",
    "models/__init__.py": (ROOT / "models/__init__.py").read_text(),
    "models/new.py": "from collections import namedtuple\nPair = namedtuple('Pair', 'partial b')\nLIMIT = 1\n"
    "def after(partial, b=2): return partial - b\ndef limit(): return LIMIT",
    "models/other.py": "def helper(): ...",
    "models/kept.py": "OWN = 1",
    "models/grown/__init__.py": "",
    "models/grown/inner.py": "from . import sibling\nclass Inner: ...",
    "models/grown/sibling.py": "",
}
PROGRAM = """
import pickle, sys
import {0}models as models, {0}models.kept as kept
assert kept.OWN and not hasattr(kept, "missing") and not {{"{0}legacy", "{0}models.new"}} & set(sys.modules)
assert models.gone.helper is sys.modules["{0}models.other"].helper
from {0}models.gone import *
from {0}models.grown import Inner
from {0}models.kept import Old
from {0}models import new, gone
assert limit is new.limit and Pair is new.Pair and Inner is models.grown.inner.Inner and Old.__module__ == "{0}legacy"
assert before(site=5) == before(5) == 3 and Pair(site=1, b=2).site == Pair(partial=1, b=2).partial == 1
assert pickle.loads(b"c{0}models.gone\\nPair\\n.") is Pair and not hasattr(gone, "missing")
gone.LIMIT = 7
assert limit() == 7
"""


@pytest.mark.parametrize("prefix", ["", "tercet."])
def test_old_paths_lead_lazily_to_the_same_objects(prefix, tmp_path):
    hook = (ROOT / "moved.py").read_text().replace("\nPREFIX =", f"{TABLE}\nPREFIX =")
    for name, text in (FILES | {"moved.py": hook}).items():
        (tmp_path / "tercet" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tercet" / name).write_text(text)
    folder, environment = tmp_path if prefix else tmp_path / "tercet", {**os.environ, "PYTHONPATH": ""}
    subprocess.run([sys.executable, "-c", PROGRAM.format(prefix)], cwd=folder, env=environment, check=True)


def test_nothing_imports_the_compatibility_module():
    sources = [
        *ROOT.glob("*.py"),
        *(path for name in ("common", "models", "datasets") for path in (ROOT / name).rglob("*.py")),
    ]
    for path in sources:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "legacy" not in [getattr(node, "module", None), *(alias.name for alias in node.names)], path


def test_a_released_program_runs_with_its_keywords_and_fields():
    from models.mesh import scaffold, site
    from models.mesh.proposals.partial import PartialMesh

    empty = scaffold.empty_scaffold(bins=64)
    growing = site.new_site(scaffold=empty, max_steps=4)
    site.answer_vertex(scaffold=empty, site=growing, cell=(1.0, 2.0, 3.0), proposal=-1)
    assert site.Site is PartialMesh and growing.cells[0].tolist() == [1, 2, 3] and growing.now[site.QUESTION] == 1
    assert site.Site(*growing[:5], survey=growing.survey, now=growing.now).coverage is growing.coverage
