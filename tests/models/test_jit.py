import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FILES = {
    "limits.py": "STEP = 1\n",
    "names.py": "from .limits import STEP\n",
    "helper.py": "from .jit import jit\n@jit\ndef scale(x): return 10 * x\n",
    "loop.py": "from . import names\nfrom tercet.models.helper import (\n    scale,\n)\nfrom .jit import jit\n"
    "@jit\ndef run(x): return scale(x) + names.STEP\n",
}
PROGRAM = """
from numba.core import event
from tercet.models.loop import run
with event.install_recorder("numba:compile") as compiled:
    print(run(2), "compiled" if compiled.buffer else "cached")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "models").mkdir()
    for name in ("tercet.py", "__init__.py", "VERSION", "models/jit.py"):
        shutil.copy(ROOT / name, tmp_path / name)

    def after_writing(files):
        for name, text in files.items():
            (tmp_path / "models" / name).write_text(text)
        environment = {"HOME": os.devnull, "PATH": os.environ["PATH"]}
        command = [sys.executable, "-B", "-c", PROGRAM]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    return after_writing


def test_the_cache_is_used_until_a_callee_or_an_imported_constant_changes(run):
    assert run(FILES) == "21 compiled"
    assert run({}) == "21 cached"
    assert run({"limits.py": "STEP = 2\n"}) == "22 compiled"
    assert run({"helper.py": FILES["helper.py"].replace("10", "20")}) == "42 compiled"


@pytest.mark.parametrize("pattern, kept", [("*.nbi", 0), ("*.nbc", 100)])
def test_a_damaged_cache_is_compiled_again(run, tmp_path, pattern, kept):
    run(FILES)
    [stored] = tmp_path.rglob(pattern)
    stored.write_bytes(stored.read_bytes()[:kept])
    assert run({}) == "21 compiled"
    assert run({}) == "21 cached"


def test_an_install_that_cannot_be_written_to_works_without_a_home_folder(run, tmp_path):
    (tmp_path / "models/__pycache__").touch()  # a file in its place stops root too, which permissions do not
    assert run(FILES) == "21 compiled"
    assert not list(tmp_path.rglob("*.nbc"))
