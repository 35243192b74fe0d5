"""Each encoder after equal training time on a folder of classes.

    python -m benchmarks.cls_encoders meshes runs/encoders 25

The last number is CPU-seconds of training for each. A short run first measures how many steps that buys.
Each aligns with MiniLM on the other classes, then is scored on the test objects of 8 classes that it never saw.
"""

import json
import sys
import time
from pathlib import Path

import train_cls
from tercet.common.config.cli import parse_args

ENCODERS = {  # sized to cost about the same a step
    "pointnext": "{width: 24, groups: 64, radius: 0.25}",
    "pointbert": "{width: 64, depth: 3, groups: 32, patch_width: 32}",
    "pointnet2_ssg": "{width: 24, groups: 48, neighbours: 12, radius: 0.25}",
    "pointnet2_msg": "{width: 16, groups: 32, neighbours: 8, radius: 0.25}",
    "pointmlp": "{width: 24, groups: 32, neighbours: 8}",
}
# Without views the names say little about new classes, so the prompts are let go further.
FOR_MINILM = ["prompt.init=a model of a", "prompt.anchor=1", "train.max_steps=30", "optim.lr=0.02", "eval.votes=4"]
HOLDOUT = "data.holdout=[animal,boat,bottle,car,chair,flag,lamp,rock]"


def run(out: Path, *words: str) -> float:
    start = time.process_time()
    train_cls.main(parse_args("cls", None, [*words, "--out", str(out)]))
    return time.process_time() - start


def main(data: str, out: Path, budget: float) -> None:
    print("| encoder | steps | CPU-seconds | zero-shot | prompts, 4 shots |")
    for name, sizes in ENCODERS.items():
        shared = ["--data", data, HOLDOUT]
        words = ["--config", "cls/small", *shared, "task=align", "model.points=256", "eval.mode=none", "optim.lr=0.002"]
        words += [f"model.encoder={sizes}", f"model.encoder.name={name}", "train.save_every=0"]
        _, short, long = (
            run(out / name / f"timing-{i}", *words, f"train.max_steps={n}") for i, n in enumerate((21, 21, 63))
        )
        steps = round(budget * 42 / (long - short))
        spent = run(out / name / "align", *words, f"train.max_steps={steps}")
        tuning = ["--config", "cls/fewshot", "--weights", str(out / name / "align"), "data.draws=5", *FOR_MINILM]
        run(out / name / "prompts", *tuning, *shared)
        result = json.loads((out / name / "prompts" / "eval.json").read_text())
        scores = f"{result['zero_shot_accuracy']:.3f} | {result['accuracy']:.3f} ± {result['accuracy_std']:.3f}"
        print(f"| {name} | {steps} | {spent:.0f} | {scores} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
