"""Few-shot accuracy of the shipped encoder, which saw no label: prompts against zero-shot and linear probes.

    python -m benchmarks.cls_few_shot MESHES runs/few [SHOTS ...]

Every method sees the same draws. Finished runs are reused.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

import train_cls
from tercet.common.config.cli import parse_args
from tercet.common.weights import read_weights
from tercet.datasets.cls.catalogue import divide, open_catalogue
from tercet.datasets.cls.config import AugmentConfig, DataConfig
from tercet.datasets.cls.objects import Objects, collate
from tercet.models.cls.classifier import quarter_turn
from tercet.models.cls.predictor import restore
from tercet.models.cls.prepare import Preparer

from .launch import ROOT

DRAWS = 3
ENCODER = ROOT / "pretrained/encoder.safetensors"
METHODS = {
    "linear probe": ["--config", "cls/probe"],
    "prompts": ["--config", "cls/fewshot"],
    "prompts with a linear term": ["--config", "cls/fewshot", "prompt.linear=5"],
}


@torch.no_grad()
def logistic_regression(folder: Path, shots: int) -> list[float]:
    """The probe at its best: solved exactly, with the penalty that does best on the test set itself."""
    weights = read_weights(ENCODER, "cls")
    backbone = restore(weights.config, weights.tensors, weights.metadata, weights.path.parent).backbone.eval()
    data = DataConfig(path=str(folder))
    preparer = Preparer(backbone.config)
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


def main(folder: Path, out: Path, counts: list[int]) -> None:
    def show(name: str, rows: list[list[float]]) -> None:
        print(f"| {name} |", *(f"{np.mean(row):.3f} ± {np.std(row, ddof=1):.3f} |" for row in rows), flush=True)

    print("| method |", *(f"{shots} shots |" for shots in counts))
    show("logistic regression", [logistic_regression(folder, shots) for shots in counts])
    for number, (name, words) in enumerate(METHODS.items()):
        results = []
        for shots in counts:
            run = out / f"method-{number}-shots-{shots}"
            if not (run / "eval.json").exists():
                settings = ["--data", str(folder), "--out", str(run), f"data.shots={shots}", f"data.draws={DRAWS}"]
                train_cls.main(parse_args("cls", None, [*words, *settings]))
            results.append(json.loads((run / "eval.json").read_text()))
        show(name, [result["accuracy_by_draw"] for result in results])
    print(f"zero-shot: {results[0]['zero_shot_accuracy']:.3f} on {results[0]['samples']} test objects")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), [int(word) for word in sys.argv[3:]] or [1, 4, 16])
