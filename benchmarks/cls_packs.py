"""Split the artist meshes by pack, so that the test split holds styles that neither training nor validation saw.

python -m benchmarks.cls_packs meshes index.csv packs
python train_cls.py --config cls/small --data packs --out runs/packs && python train_cls.py eval --weights runs/packs
"""

import csv
import sys
from collections import Counter
from pathlib import Path

from tercet.datasets.folders import hash_share

LEAST = 10  # objects that every class keeps


def main(meshes: Path, index: Path, out: Path) -> None:
    rows = [row for row in csv.DictReader(index.open(encoding="utf-8")) if row["split"] in ("train", "val", "test")]
    left, unseen = Counter(row["class"] for row in rows), []
    for pack in sorted({row["pack"] for row in rows}, key=hash_share):
        own = Counter(row["class"] for row in rows if row["pack"] == pack)
        if left.total() > 0.8 * len(rows) and all(left[name] - count >= LEAST for name, count in own.items()):
            unseen.append(pack)
            left -= own
    for row in rows:
        source = (meshes.parent / row["path"]).resolve()
        split = "test" if row["pack"] in unseen else "val" if row["split"] == "val" else "train"
        for file in filter(Path.exists, (source, source.with_suffix(".mtl"))):
            (out / split / row["class"]).mkdir(parents=True, exist_ok=True)
            (out / split / row["class"] / file.name).symlink_to(file)
    print(f"{len(rows) - left.total()} test meshes from {', '.join(unseen)}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]))
