import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
FILES = {
    "__init__.py": "",
    "limits.py": "STEP = 1\n",
    "names.py": "from .limits import STEP\n",
    "helper.py": "from .jit import jit\n@jit\ndef scale(x): return 10 * x\n",
    "inner/__init__.py": "",
    "inner/loop.py": "from .. import names\nfrom ..helper import (\n    scale,\n)\nfrom ..jit import jit\n"
    "from typing import NamedTuple\nclass Pair(NamedTuple):\n    x: int\n    y: float\n"
    "@jit\ndef run(pair): return scale(pair[0]) + names.STEP\n",
}


@pytest.mark.parametrize("package", ["models", "datasets"])
def test_the_cache_is_used_until_a_callee_or_an_imported_constant_changes(package, tmp_path):
    (tmp_path / "sample/inner").mkdir(parents=True)
    for path in [ROOT / package / "jit.py", *(ROOT / package).glob("compiler.py")]:
        shutil.copy(path, tmp_path / "sample")

    def result_and_cache_hits(files, home=""):
        for name, text in files.items():
            (tmp_path / "sample" / name).write_text(text)
        given = "Pair(2, 0.5)" if package == "models" else "(2, 0.5)"
        program = f"from {home}sample.inner.loop import *; print(run({given}), len(run.stats.cache_hits))"
        environment, folder = os.environ | {"NUMBA_DISABLE_JIT": "0"}, tmp_path.parent if home else tmp_path
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=folder, env=environment).split()

    assert result_and_cache_hits(FILES) == [b"21", b"0"]
    assert result_and_cache_hits({}, f"{tmp_path.name}.") == [b"21", b"1"]  # as `tercet.models` is to `models`
    assert result_and_cache_hits({"limits.py": "STEP = 2\n"}) == [b"22", b"0"]
    assert result_and_cache_hits({"helper.py": FILES["helper.py"].replace("10", "20")}) == [b"42", b"0"]


def test_an_install_that_cannot_be_written_to_works_without_a_home_folder(tmp_path):
    for package in ("common", "models", "datasets"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "moved.py", tmp_path)
    for folder in [path for path in tmp_path.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()  # a file in its place stops root too, which permissions do not
    program = """
import numpy, torch, datasets.cache, datasets.render, models.geometry.sampling as sampling
line = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [9, 0, 0]]])
print(datasets.cache.cached("kind", "key", lambda: {"picks": sampling.farthest_points(line, 2).numpy()})["picks"])
"""
    environment = {"HOME": os.devnull, "PATH": os.environ["PATH"]}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout == "[[0 2]]\n", done.stderr
    assert "set TERCET_CACHE" in done.stderr and not list(tmp_path.rglob("*.nbc"))
