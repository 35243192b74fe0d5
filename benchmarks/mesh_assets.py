"""Authored glTF assets at a third and a tenth of their faces: Tercet, gltfpack and Decimate, rendered by Blender.

    python -m benchmarks.mesh_assets assets --out runs/assets

It needs Blender and `npm install --prefix .venv gltfpack gltf-validator`. Each peer runs with several settings, and for
each asset the one counts whose result is nearest to the input in Tercet's own views. The peers' files and all pictures
are kept in `--out`; delete its `tercet` folder to measure again.
"""

import argparse
import json
import logging
import subprocess
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import tercet
from tercet.datasets import io
from tercet.datasets.io.gltf_buffers import DRACO, Document
from tercet.datasets.render import save_sheet
from tercet.models.geometry.difference import difference
from tercet.models.geometry.parts.asset import Asset
from tercet.models.geometry.parts.surface import Surface
from tercet.models.mesh.parts import shown_surface

from .clients import VALIDATOR, blender, validate

RATIOS = (3, 10)
SIZE = 256
SCRIPT = "in_blender_assets.py"
GLTFPACK = [VALIDATOR.parent / ".bin/gltfpack", "-noq", "-kn", "-km"]
GLTFPACK_SETTINGS: tuple[list[str], ...] = ([], ["-sv"], ["-sv", "-sp"], ["-sv", "-sp", "-sa"])
# The least of these that meets the budget counts, as a larger one drops whole parts.
GLTFPACK_ERRORS = (0.01, 0.02, 0.04, 0.06, 0.09, 0.13, 0.2, 1)
OVER_BUDGET = 1.05  # a peer may have this many times the faces


def read(path: Path) -> Asset:
    asset = io.read_asset(path, io.read_geometry(path))
    assert asset is not None
    return asset


def best_of(files: list[Path], given: Asset, budget: int) -> Path:
    """Of those within the budget, or else the one with the fewest faces."""
    truth = shown_surface(Surface(given))

    def rank(path: Path) -> tuple[float, float]:
        asset = read(path)
        return max(asset.face_count, OVER_BUDGET * budget), difference(shown_surface(Surface(asset)), truth).picture

    return min(files, key=rank)


def run_gltfpack(source: Path, ratio: int, budget: int, folder: Path) -> list[Path]:
    files = [folder / f"{number}.glb" for number in range(len(GLTFPACK_SETTINGS))]
    for path, settings in zip(files, GLTFPACK_SETTINGS, strict=True):
        for error in GLTFPACK_ERRORS:
            words = [*GLTFPACK, *settings, "-si", 1 / ratio, "-se", error, "-i", source, "-o", path]
            subprocess.run([str(word) for word in words], check=True, capture_output=True)
            if (faces := drawn_faces(path)) <= OVER_BUDGET * budget:
                break
        if faces == 0:  # it has dropped everything
            path.unlink()
    return [path for path in files if path.exists()]


def drawn_faces(path: Path) -> int:
    tree = Document(path.read_bytes(), path.parent).tree
    meshes = [tree["meshes"][node["mesh"]] for node in tree.get("nodes", []) if "mesh" in node]
    return sum(tree["accessors"][one["indices"]]["count"] for mesh in meshes for one in mesh["primitives"]) // 3


def run_decimate(source: Path, ratio: int, folder: Path) -> list[Path]:
    jobs = [{"file": source, "ratio": 1 / ratio, "weld": weld, "decimate": folder / f"{weld}.glb"} for weld in (0, 1)]
    (folder.parent / f"{folder.name}.seconds").write_text(str(min(one["seconds"] for one in blender(jobs, SCRIPT))))
    return [Path(str(job["decimate"])) for job in jobs]


def run_tercet(source: Path, budget: int, target: Path) -> None:
    predictor = tercet.load("pretrained/mesh", predict={"faces": budget, "format": "glb", "parts": "keep"})
    began = time.process_time()
    io.write_asset(target, predictor.predict(asset=read(source)).asset)
    target.with_suffix(".seconds").write_text(str(time.process_time() - began))


def is_kept(source: Path, result: Path) -> bool:
    """Whether the nodes, materials and images are the input's."""
    before, after = (Document(path.read_bytes(), path.parent).tree for path in (source, result))
    images = [[image.load() for image in read(path).document.images] for path in (source, result)]
    return all(before.get(table) == after.get(table) for table in ("nodes", "materials")) and images[0] == images[1]


def pictures(stem: Path) -> np.ndarray:
    """[4, SIZE, SIZE, 4] in 0..1, before white, with alpha."""
    views = np.stack([np.asarray(Image.open(f"{stem}.{number}.png")) for number in range(4)]) / 255
    return np.concatenate([views[..., :3] * views[..., 3:] + 1 - views[..., 3:], views[..., 3:]], 3)


def psnr(one: np.ndarray, other: np.ndarray) -> float:
    """Over the pixels that either covers."""
    covered = np.maximum(one[..., 3], other[..., 3]) > 0
    return float(-10 * np.log10(np.square(one - other)[covered, :3].mean()))


def measure(source: Path, out: Path) -> tuple[list[dict], list[np.ndarray]]:
    """A record for each ratio, and pictures of the input and of the results at the last."""
    name = source.stem
    given = read(source)
    if DRACO in given.document.tree.get("extensionsUsed", []):  # neither peer reads it
        source = out / "input" / f"{name}.glb"
        io.write_asset(source, given)
    files = {}
    for ratio in RATIOS:
        budget = given.face_count // ratio
        for method in ("tercet", "gltfpack", "decimate"):
            files[ratio, method] = target = out / method / f"{name}-{ratio}.glb"
            if target.exists():
                continue
            if method == "tercet":
                run_tercet(source, budget, target)
            else:
                target.with_suffix("").mkdir(parents=True, exist_ok=True)
                folder = target.with_suffix("")
                made = (
                    run_gltfpack(source, ratio, budget, folder)
                    if method == "gltfpack"
                    else run_decimate(source, ratio, folder)
                )
                best_of(made, given, budget).rename(target)

    points = Surface(given).mesh.vertices
    centre = (points.min(0) + points.max(0)) / 2
    view = {"centre": centre.tolist(), "radius": float(np.linalg.norm(points - centre, axis=1).max()), "size": SIZE}
    stems = {source: out / "input" / name} | {path: path.with_suffix("") for path in files.values()}
    blender(
        [view | {"file": path, "render": stem} for path, stem in stems.items() if not Path(f"{stem}.3.png").exists()],
        SCRIPT,
    )
    truth = pictures(stems[source])
    records = []
    for ratio in RATIOS:
        record: dict = {"asset": name, "faces": given.face_count, "ratio": ratio}
        for method in ("tercet", "gltfpack", "decimate"):
            path = files[ratio, method]
            record[method] = round(psnr(pictures(stems[path]), truth), 2)
            record[f"{method} faces"] = drawn_faces(path)
            if path.with_suffix(".seconds").exists():
                record[f"{method} seconds"] = round(float(path.with_suffix(".seconds").read_text()), 1)
        ours = files[ratio, "tercet"]
        records.append(record | {"kept": is_kept(source, ours), "errors": validate([ours])[0]["numErrors"]})
    shown = [truth, *(pictures(stems[path]) for (ratio, _), path in files.items() if ratio == RATIOS[-1])]
    return records, [(255 * views[0, ..., :3]).astype(np.uint8) for views in shown]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("tercet").setLevel(logging.ERROR)
    leads = []
    rows = []
    for source in io.find_files(args.folder, (".gltf", ".glb")):
        records, row = measure(source.resolve(), args.out.resolve())
        rows.append(row)
        for record in records:
            print(json.dumps(record), flush=True)
            leads.append(record["tercet"] - max(record["gltfpack"], record["decimate"]))
    ahead = np.count_nonzero(np.array(leads) > 0)
    print(f"ahead of both in {ahead} of {len(leads)}, by {np.mean(leads):.2f} dB on average; least {min(leads):.2f}")
    save_sheet(args.out / "assets.png", list(zip(*rows, strict=True)))  # input, Tercet, gltfpack, Decimate


if __name__ == "__main__":
    main()
