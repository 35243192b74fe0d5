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
    "@jit\ndef run(x): return scale(x) + names.STEP\n",
}


@pytest.mark.parametrize("package", ["models", "datasets"])
def test_the_cache_is_used_until_a_callee_or_an_imported_constant_changes(package, tmp_path):
    (tmp_path / "sample/inner").mkdir(parents=True)
    shutil.copy(ROOT / package / "jit.py", tmp_path / "sample")

    def result_and_cache_hits(files):
        for name, text in files.items():
            (tmp_path / "sample" / name).write_text(text)
        program = "from sample.inner.loop import run; print(run(2), len(run.stats.cache_hits))"
        environment = os.environ | {"NUMBA_DISABLE_JIT": "0"}
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, env=environment).split()

    assert result_and_cache_hits(FILES) == [b"21", b"0"]
    assert result_and_cache_hits({}) == [b"21", b"1"]
    assert result_and_cache_hits({"limits.py": "STEP = 2\n"}) == [b"22", b"0"]
    assert result_and_cache_hits({"helper.py": FILES["helper.py"].replace("10", "20")}) == [b"42", b"0"]
