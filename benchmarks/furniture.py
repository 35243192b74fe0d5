"""Turn Sweet Home 3D's furniture into the class folders that seg/rooms takes: light meshes in metres, with y up.

python -m benchmarks.furniture /usr/share/sweethome3d/furniture OUT     from Debian's sweethome3d-furniture

The classes are model-labelled, by the patterns below. OUT/index.csv names each mesh's creator.
"""

import re
import sys
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from tercet.datasets.io import write_csv, write_mesh
from tercet.models.geometry.decimate import decimate
from tercet.models.geometry.triangles import Mesh

# The first pattern that a piece's name matches gives its class. None leaves it out.
CLASSES = {
    None: "contemporary living|convertible|pool |football|tennis|wheelchair|deck chair|relax|beach|mezzanine|abdominal",
    "lamp": r"^(desk |little |pedestal vase |pendant |ceiling )?lamp$",
    "other": "trash|dustbin|recycling bin|clothes basket|box$|crate|backpack|suitcase|^speaker|piano$|water cooler|"
    "treadmill|indoor bike|clothes (horse|rack)|step ladder|trunck|^safe|printer|rocking horse|^table fan",
    "sofa": "sofa|couch",
    "chair": "chair|stool|^bench|piano bench|puff|class seat",
    "cabinet": "bedside|cabinet|wardrobe|cupboard|dresser|^chest$|tv stand|locker",
    "bed": r"\bbed\b|^crib|^futon",
    "table": r"\btable\b|desk|workbench",
    "shelf": "shelves|bookcase",
    "toilet": "toilets unit|bidet",
    "sink": "washbasin|lavatory|^basin|^sink$",
    "bathtub": "bath$|bathtub",
    "appliance": "fridge|refrigerator|oven|stove|cooker$|washing machine|dryer|freezer|microwave",
    "screen": "^tv$|tv 16|flat tv|imac",
    "plant": "plant$|cactus|ficus|yucca|spathiphyllum|bamboo|orchids|bonsai|flowers|lily",
}
CLUTTER_ROOMS = ("Kitchen", "Office", "Living room", "Bedroom", "Miscellaneous")
CLUTTER_SIZES = (0.1, 0.45)  # metres
MOST_FACES = {"clutter": 120, "plant": 1500}
USUAL_FACES = 700
HELD_OUT = {0: "val", 1: "test"}  # of 12 shares
CELLS = 150  # along a mesh's longest side: closer vertices are merged before it is decimated


def catalogue(archive: zipfile.ZipFile) -> list[dict[str, str]]:
    text = archive.read("PluginFurnitureCatalog.properties").decode("latin-1")
    entries: dict[str, dict[str, str]] = defaultdict(dict)
    for key, number, value in re.findall(r"^(\w+)#(\d+)=(.*?)\r?$", text, re.MULTILINE):
        entries[number][key] = value
    return list(entries.values())


def size_of(entry: dict[str, str]) -> np.ndarray:
    return np.array([float(entry[key]) for key in ("width", "height", "depth")]) / 100


def class_of(entry: dict[str, str]) -> str | None:
    size = size_of(entry)
    is_outdoors = entry["category"] == "Exterior" and not re.search("chair|table|sofa", entry["name"].lower())
    if is_outdoors or size.max() > 3.5 or entry["category"] in ("Characters", "Vehicles"):
        return None
    for kind, pattern in CLASSES.items():
        if re.search(pattern, entry["name"].lower()) and (kind != "other" or size.max() > CLUTTER_SIZES[1] / 1.5):
            return kind
    is_small = CLUTTER_SIZES[0] < size.max() < CLUTTER_SIZES[1] and size.min() > 0.03
    return "clutter" if is_small and entry["category"] in CLUTTER_ROOMS else None


def read_mesh(text: str) -> Mesh:
    """Only the positions of an OBJ file."""
    vertices = np.array(re.findall(r"^v +(\S+) +(\S+) +(\S+)", text, re.MULTILINE), float)
    polygons = [line.split() for line in re.findall(r"^f (.*)", re.sub(r"/\S*", "", text), re.MULTILINE)]
    faces = [(corners[0], *corners[i : i + 2]) for corners in polygons for i in range(1, len(corners) - 1)]
    return Mesh(vertices, np.array(faces, np.int64) - 1)


def convert(archive: zipfile.ZipFile, entry: dict[str, str], most_faces: int) -> Mesh:
    vertices, faces = read_mesh(archive.read(entry["model"].lstrip("/")).decode("latin-1"))
    vertices = vertices @ np.array(entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float).reshape(3, 3).T
    used = vertices[np.unique(faces)]
    vertices = (vertices - used.min(0)) / np.ptp(used, axis=0).clip(1e-9) * size_of(entry)
    cell = size_of(entry).max() / CELLS
    return decimate((np.rint(vertices / cell) * cell, faces), most_faces)


def main(folder: Path, out: Path) -> None:
    index = [["file", "name", "creator", "library"]]
    for path in sorted(folder.glob("*.sh3f")):
        archive = zipfile.ZipFile(path)
        for entry in catalogue(archive):
            if (kind := class_of(entry)) is None:
                continue
            stem = f"{path.stem}-{Path(entry['model']).stem}"
            file = Path(HELD_OUT.get(zlib.crc32(stem.encode()) % 12, "train"), kind, f"{stem}.ply")
            if not (out / file).exists():
                write_mesh(out / file, *convert(archive, entry, MOST_FACES.get(kind, USUAL_FACES)))
            index.append([file.as_posix(), entry["name"], entry["creator"], path.stem])
    write_csv(out / "index.csv", index)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
