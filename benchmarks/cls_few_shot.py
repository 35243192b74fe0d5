"""Few-shot accuracy on classes that alignment never saw: prompts against zero-shot and linear probes.

    python train_cls.py --config cls/views --data meshes --out runs/views \
        "data.holdout=[animal,boat,bottle,car,chair,flag,lamp,rock]"
    python -m benchmarks.cls_few_shot runs/views/model.safetensors runs/few

Every method sees the same five draws. Finished runs are reused. Further arguments choose the numbers of shots.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

import train_cls
from tercet.common.config import from_dict
from tercet.common.config.cli import parse_args
from tercet.common.weights import Weights, read_weights
from tercet.datasets.cls.catalogue import divide, open_catalogue
from tercet.datasets.cls.config import AugmentConfig, DataConfig
from tercet.datasets.cls.objects import Objects, collate
from tercet.models.cls.classifier import quarter_turn
from tercet.models.cls.predictor import restore
from tercet.models.cls.prepare import Preparer

DRAWS = 5
METHODS = {
    "linear probe": ["--config", "cls/probe"],
    "prompts with a linear term": ["--config", "cls/fewshot"],
    "prompts alone": ["--config", "cls/fewshot", "prompt.linear=0", "prompt.scale=30", "train.max_steps=14"],
}


@torch.no_grad()
def logistic_regression(weights: Weights, shots: int) -> list[float]:
    """The probe at its best: solved exactly, with the penalty that does best on the test set itself."""
    backbone = restore(weights.config, weights.tensors, weights.metadata, weights.path.parent).backbone
    data, preparer = from_dict(DataConfig, weights.config["data"]), Preparer(backbone.config)
    catalogue = open_catalogue(data)
    by_penalty: dict[float, list[float]] = {0.003: [], 0.01: [], 0.1: [], 1: [], 10: []}
    for draw in range(DRAWS):
        tuned = divide(catalogue, replace(data, shots=shots, draw=draw))[1]
        if draw == 0:
            test = Objects(tuned, tuned.splits["test"], preparer)
            batch = collate([test[0, i] for i in range(len(test))])
            votes = [backbone.encoder(quarter_turn(batch["cloud"], 1, vote)).numpy() for vote in range(8)]
        train = Objects(tuned, tuned.splits["train"], preparer, AugmentConfig())
        views = [collate([train[view, i] for i in range(len(train))]) for view in range(16)]
        features = np.concatenate([backbone.encoder(view["cloud"]) for view in views])
        for penalty, scores in by_penalty.items():
            probe = LogisticRegression(C=penalty, max_iter=500).fit(features, np.tile(views[0]["label"], 16))
            guesses = np.mean([probe.predict_proba(vote) for vote in votes], 0).argmax(1)
            scores.append(float((guesses == batch["label"].numpy()).mean()))
    return max(by_penalty.values(), key=sum)


def main(path: Path, out: Path, counts: list[int]) -> None:
    weights = read_weights(path, "cls")
    data = weights.config["data"]
    common = ["--weights", str(path), "--data", data["path"], f"data.holdout={json.dumps(data['holdout'])}"]

    def show(name: str, rows: list[list[float]]) -> None:
        print(f"| {name} |", *(f"{np.mean(row):.3f} ± {np.std(row, ddof=1):.3f} |" for row in rows), flush=True)

    print("| method |", *(f"{shots} shots |" for shots in counts))
    show("logistic regression", [logistic_regression(weights, shots) for shots in counts])
    for number, (name, words) in enumerate(METHODS.items()):
        results = []
        for shots in counts:
            folder = out / f"method-{number}-shots-{shots}"
            if not (folder / "eval.json").exists():
                settings = ["--out", str(folder), f"data.shots={shots}", f"data.draws={DRAWS}"]
                train_cls.main(parse_args("cls", None, [*words, *common, *settings]))
            results.append(json.loads((folder / "eval.json").read_text()))
        show(name, [result["accuracy_by_draw"] for result in results])
    print(f"zero-shot: {results[0]['zero_shot_accuracy']:.3f} on {results[0]['samples']} test objects")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), [int(word) for word in sys.argv[3:]] or [1, 4, 16])
