"""Other people's programs that open Tercet's files: Khronos's glTF validator, and Blender."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

VALIDATOR = Path(os.environ.get("GLTF_VALIDATOR") or Path(__file__).parents[1] / ".venv/node_modules/gltf-validator")
_VALIDATE = """
const [, validator, ...files] = process.argv;
Promise.all(files.map(file => require(validator).validateBytes(new Uint8Array(require("fs").readFileSync(file)))))
  .then(reports => console.log(JSON.stringify(reports.map(report => report.issues))));
"""


def has_validator() -> bool:
    return VALIDATOR.is_dir() and shutil.which("node") is not None


def validate(files: list[Path]) -> list[dict[str, Any]]:
    """For each file: `numErrors`, `numWarnings` and `messages`."""
    command = ["node", "-e", _VALIDATE, str(VALIDATOR.resolve()), *map(str, files)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def has_blender() -> bool:
    """With the NumPy that our script for it needs, which a distribution's Blender may lack."""
    if not (program := shutil.which("blender")):
        return False
    command = [program, "--background", "--factory-startup", "--python-exit-code", "1", "--python-expr", "import numpy"]
    return subprocess.run(command, capture_output=True, env=_system_environment()).returncode == 0


def _system_environment() -> dict[str, str]:
    """A distribution's Blender takes the first Python on the path, which must not be a virtual environment's."""
    return {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")} | {"PATH": os.defpath}


def blender(jobs: list[dict[str, Any]], name: str = "in_blender.py") -> list[dict[str, Any]]:
    """What the script `name` found in each job's `file`, such as its `faces` and the sizes of its `images`."""
    program, script = shutil.which("blender") or "blender", str(Path(__file__).with_name(name))
    command = [program, "--background", "--factory-startup", "--threads", "1", "--python-exit-code", "1", "-P", script]
    clean = _system_environment()
    done = subprocess.run(command, input=json.dumps(jobs, default=str), capture_output=True, text=True, env=clean)
    if done.returncode:
        raise RuntimeError(done.stdout[-2000:] + done.stderr[-2000:])
    return [json.loads(line[7:]) for line in done.stdout.splitlines() if line.startswith("found: ")]
