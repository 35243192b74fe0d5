"""Makes `import tercet` mean this folder, for a script that is run from it.

Python looks beside a script first. So a checkout uses its own code, whether Tercet is not installed or another copy is.
"""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

spec = spec_from_file_location("tercet", Path(__file__).resolve().with_name("__init__.py"))
assert spec and spec.loader
sys.modules["tercet"] = module_from_spec(spec)
spec.loader.exec_module(sys.modules["tercet"])
