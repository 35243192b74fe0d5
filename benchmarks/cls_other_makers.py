"""Household objects whose makers gave no labelled mesh, in the shipped classifier's class folders, to score it on.

python -m benchmarks.cls_other_makers DATA OUT    DATA holds things/ and scans/, each with its index.csv
tercet cls eval --weights pretrained --data OUT   with eval.scan_views=1 for scans
"""

import csv
import shutil
import sys
from pathlib import Path

FAMILIES = {
    "animal": ["horses", "dinosaurs", "fish", "dog_statue", "orca_plush_toy"],
    "bottle": ["bottles", "flasks"],
    "bowl": ["bowl"],
    "box": ["cartons", "take_away_box"],
    "can": ["cans"],
    "cup": ["cups", "mugs", "goblets"],
    "rock": ["rock"],
}


def main(data: Path, out: Path) -> None:
    for name in ("things", "scans"):
        for row in csv.DictReader((data / name / "index.csv").open(encoding="utf-8")):
            for kind in (kind for kind, families in FAMILIES.items() if row["family"] in families):
                (out / "test" / kind).mkdir(parents=True, exist_ok=True)
                shutil.copy(data / row["path"], out / "test" / kind)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
