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
