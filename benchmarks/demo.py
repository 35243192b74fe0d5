"""Train all three scripts on built-in data, score them on unseen data, and show the results on one page."""

import json
import subprocess
import sys
import time
from pathlib import Path

from common.report import write_report

from .launch import ROOT

OUT = Path("runs/demo")
SCORES = {"mesh": ("chamfer", "watertight", "completed"), "cls": ("accuracy",), "seg": ("ap50", "ap", "miou")}
EVALUATION = {"mesh": ["eval.mode=generate", "eval.limit=60"]}


def main() -> None:
    began = time.monotonic()
    for task in SCORES:
        script, out = [sys.executable, str(ROOT / f"train_{task}.py")], str(OUT / task)
        for words in (["--out", out], ["eval", "--weights", out, *EVALUATION.get(task, [])]):
            print(f"\n$ python train_{task}.py {' '.join(words)}", flush=True)
            if status := subprocess.call([*script, *words]):
                sys.exit(status)
    print(f"\nScores on built-in test data, after {(time.monotonic() - began) / 60:.1f} minutes:")
    for task, names in SCORES.items():
        scores = json.loads((OUT / task / "eval.json").read_text())
        print(f"  {task:<5}" + "  ".join(f"{name} {scores[name]:.3g}" for name in names))
    print(f"All three on one page: {write_report(OUT, [OUT / task for task in SCORES]).resolve()}")


if __name__ == "__main__":
    main()
