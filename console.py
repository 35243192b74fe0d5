"""usage: tercet mesh|cls|seg [train|eval|predict|inspect] [options] [key.sub=value ...]
       tercet scene --input PATH ... [--out DIR] [key.sub=value ...]

  mesh   point cloud, dense mesh or image -> artist-like mesh
  cls    name objects and their parts from few labels
  seg    find every object in a scanned scene
  scene  a scan -> named, closed, textured objects, by all three in turn

`tercet mesh --help` lists a task's stages, configs and examples.
Under torchrun: torchrun --nproc_per_node 2 --no-python tercet mesh ...
"""

import os
import subprocess
import sys
from pathlib import Path


def main() -> None:
    task, folder = "".join(sys.argv[1:2]), Path(__file__).resolve().parent
    if task == "--version":
        print((folder / "VERSION").read_text().strip())
        return
    if task == "scene":
        from .common.config.cli import parse_scene_args

        args = parse_scene_args(sys.argv[2:])  # --help is answered before torch is imported
        from .api.scene.command import run

        run(args)
    if task not in ("mesh", "cls", "seg"):
        asked = task in ("-h", "--help")
        print(__doc__, end="", file=sys.stdout if asked else sys.stderr)
        sys.exit(0 if asked else 2)
    # Running the script puts its folder first on sys.path. exec keeps this process's id, so signals reach it.
    command = [sys.executable, str(folder / f"train_{task}.py"), *sys.argv[2:]]
    if os.name == "posix":
        os.execv(sys.executable, command)
    sys.exit(subprocess.call(command))
