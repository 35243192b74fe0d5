"""What Tercet saves a person who labels: wrong labels found, and labels spared by the suggested order.

python -m benchmarks.cls_labels wrong meshes runs/wrong --config cls/small train.max_steps=300 data.augment.scans=0
python -m benchmarks.cls_labels order meshes test

`order` simulates the rounds of labelling with the probe on rendered views alone, which takes no time to train again.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from scipy.special import softmax

import train_cls
from tercet.common.config.cli import parse_args
from tercet.common.intervals import proportion, supported
from tercet.datasets.cls.catalogue import open_catalogue
from tercet.datasets.cls.config import DataConfig
from tercet.datasets.cls.objects import Described, Objects
from tercet.models.cls.config import TrustConfig
from tercet.models.cls.descriptors import Describer
from tercet.models.cls.labelling import labelling_order
from tercet.models.cls.probes import Probe

FIRST, ROUND, SEEDS = 25, 25, 8
SHARPNESS = 12  # about what calibration gives this probe


def wrong_labels(data: str, out: str, *words: str) -> None:
    catalogue, rng, folder = open_catalogue(DataConfig(path=data)), np.random.default_rng(0), Path(out) / "data"
    items, classes, planted = catalogue.splits["train"], catalogue.classes, set()
    changed = set(rng.permutation(len(items))[: len(items) // 10].tolist())
    for number, item in enumerate(items):
        source = Path(data, item.name).resolve()
        name = classes[(item.label + rng.integers(1, len(classes)) * (number in changed)) % len(classes)]
        planted |= {f"{name}/{source.name}"} if number in changed else set()
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file in filter(Path.exists, (source, source.with_suffix(".mtl"))):
            (folder / name / file.name).write_bytes(file.read_bytes())
    train_cls.main(parse_args("cls", None, [*words, "--data", str(folder), "--out", f"{out}/run", "data.folds=5"]))
    rows = list(csv.DictReader(Path(out, "run/suspects.csv").read_text().splitlines()))
    top = {row["file"] for row in rows[: len(rows) // 10]}
    print(
        f"changed labels in the top tenth of suspects.csv: {supported(proportion([name in top for name in planted]))}"
    )


def suggested_order(data: str, split: str) -> None:
    catalogue = open_catalogue(DataConfig(path=data))
    sets = (
        Described(Objects(catalogue, catalogue.splits[name], None), Describer(TrustConfig(views=3)))
        for name in ("train", split)
    )
    pool, test = ([dataset[0, index] for index in range(len(dataset))] for dataset in sets)

    def learn(chosen: list[int]) -> Probe:
        rows = np.concatenate([pool[index]["seen"]["views"] for index in chosen])
        return Probe.fit(rows, np.repeat([pool[index]["label"] for index in chosen], 3), len(catalogue.classes))

    def accuracy(chosen: list[int]) -> float:
        probe = learn(chosen)
        return float(np.mean([probe.scores(one["seen"]["views"]).argmax() == one["label"] for one in test]))

    found: dict[str, list[float]] = {"150 at random": [], "200 at random": [], "150 as suggested": []}
    for seed in range(SEEDS):
        shuffled = np.random.default_rng(seed).permutation(len(pool)).tolist()
        chosen = shuffled[:FIRST]
        while len(chosen) < 150:
            probe, rest = learn(chosen), [index for index in shuffled if index not in chosen]
            views = [pool[index]["seen"]["views"] for index in rest]
            embeddings = np.array([rows.mean(0) for rows in views])
            uncertainty = np.array([1 - softmax(SHARPNESS * probe.scores(rows)).max() for rows in views])
            chosen += [rest[index] for index in np.argsort(labelling_order(embeddings, uncertainty))[:ROUND]]
        for name, labelled in zip(found, (shuffled[:150], shuffled[:200], chosen), strict=True):
            found[name].append(accuracy(labelled))
    for name, values in found.items():
        print(
            f"{name}: {np.mean(values):.3f} +- {np.std(values, ddof=1):.3f} over {SEEDS} starts, on {len(test)} objects"
        )


if __name__ == "__main__":
    {"wrong": wrong_labels, "order": suggested_order}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
