"""Score baked colour and normal maps beside MeshLab's and Blender's decimation, and open the files in real clients.

    python -m benchmarks.mesh_textures scans/test --out runs/textures

It takes textured GLB files. Meshes are made by the classical route, so no weights are needed. Rays and nearest points
come from point-cloud-utils, and colours are read back from the files that were written.
"""

import argparse
import itertools
import json
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import point_cloud_utils as pcu
import pymeshlab

from tercet.datasets import io
from tercet.datasets.render import save_sheet
from tercet.models.geometry.remesh import Remesher
from tercet.models.geometry.texture.bake import Maps
from tercet.models.geometry.texture.pack import areas
from tercet.models.geometry.texture.shading import corner_normals, dots, units
from tercet.models.geometry.texture.sources import ColorAt
from tercet.models.geometry.texture.transfer import Original, texture_mesh
from tercet.models.geometry.triangles import Mesh, face_normals, is_watertight, weld
from tercet.models.geometry.views import Camera, camera_axes
from tercet.models.mesh.sequence.grid import Frame

from .clients import blender, validate

RAYS = 100_000
PICTURED = 5


def mesh_of(geometry: io.Geometry) -> Mesh:
    return Mesh(geometry.points, np.asarray(geometry.faces))


def color_at(geometry: io.Geometry, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
    assert geometry.appearance is not None
    return geometry.appearance.color_at(faces, weights)


class Rays:
    """From a sphere round the source, through random places in its box."""

    def __init__(self, source: io.Geometry) -> None:
        rng, low, high = np.random.default_rng(0), source.points.min(0), source.points.max(0)
        self.source, self.directions = source, units(rng.normal(size=(RAYS, 3)))
        self.origins = rng.uniform(low, high, (RAYS, 3)) - self.directions * 2 * np.linalg.norm(high - low)
        self.faces, self.weights = self._cast(mesh_of(source))

    def _cast(self, mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
        return pcu.ray_mesh_intersection(*map(np.ascontiguousarray, mesh), self.origins, self.directions)[:2]

    def both(self, mesh: Mesh) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """Faces and weights on the source and on `mesh`, of the rays that meet both."""
        faces, weights = self._cast(mesh)
        met = (faces >= 0) & (self.faces >= 0)
        return (self.faces[met], self.weights[met]), (faces[met], weights[met])

    def psnr(self, result: io.Geometry, nearest: bool = False) -> float:
        """With `nearest`, each point of the result has the colour of the source's nearest point."""
        truth, (faces, weights) = self.both(mesh_of(result))
        if nearest:
            places = np.einsum("nk,nkc->nc", weights, result.points[mesh_of(result).faces[faces]])
            _, faces, weights = pcu.closest_points_on_mesh(places, *map(np.ascontiguousarray, mesh_of(self.source)))
        colors = color_at(self.source if nearest else result, faces, np.nan_to_num(weights, nan=1 / 3))
        return float(-10 * np.log10(np.square(colors - color_at(self.source, *truth)).mean()))

    def angles(self, mesh: Mesh, maps: Maps) -> dict[str, float]:
        """To the source's normals where the same ray meets it. Its file has none, so both usual kinds are tried."""
        source, (truth, hits) = mesh_of(self.source), self.both(mesh)
        shadings = {"mapped": maps.normal_at(*hits), "plain": replace(maps, normal_map=None).normal_at(*hits)}
        shadings["flat"] = units(face_normals(mesh))[hits[0]]
        smooth = np.einsum("nk,nkc->nc", truth[1], smooth_normals(source)[truth[0]])
        return {
            f"angle_to_{wanted}_{name}": mean_angle(normals, true)
            for wanted, true in (("facets", face_normals(source)[truth[0]]), ("smooth", smooth))
            for name, normals in shadings.items()
        }


def smooth_normals(mesh: Mesh) -> np.ndarray:
    """[F, 3, 3], by area, and never split."""
    points, welded = np.unique(mesh.vertices, axis=0, return_inverse=True)
    faces = welded.ravel()[mesh.faces].astype(np.int32)
    return pcu.estimate_mesh_vertex_normals(points, faces, "area")[faces]


def picture(camera: Camera, mesh: Mesh, colors: ColorAt) -> np.ndarray:
    return camera.mesh(mesh, colors, Maps(np.empty(0), corner_normals(mesh), np.empty(0), None, None))


def mean_angle(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.degrees(np.arccos(dots(units(one), units(other)).clip(-1, 1))).mean())


def meshlab(source: io.Geometry, faces: int, folder: Path) -> Iterator[io.Geometry]:
    """Its decimation that keeps texture coordinates, at four settings."""
    assert source.appearance is not None
    points, welded = np.unique(source.points, axis=0, return_inverse=True)
    lines = [f"v {x} {y} {z}" for x, y, z in points] + [f"vt {u} {v}" for u, v in source.appearance.uvs.reshape(-1, 2)]
    corners = (
        np.dstack([welded.ravel()[source.faces], np.arange(mesh_of(source).faces.size).reshape(-1, 3)]) + 1
    ).tolist()
    lines += [f"f {' '.join(f'{v}/{t}' for v, t in face)}" for face in corners]
    (folder / "meshlab.mtl").write_text("newmtl skin\nmap_Kd meshlab.png\n")
    save_sheet(folder / "meshlab.png", [[np.zeros((4, 4, 3), np.uint8)]])
    (folder / "meshlab.obj").write_text("\n".join(["mtllib meshlab.mtl", "usemtl skin", *lines, ""]))
    for weight, planar in itertools.product((1.0, 0.2), (False, True)):
        meshes = pymeshlab.MeshSet()
        meshes.load_new_mesh(str(folder / "meshlab.obj"))
        meshes.meshing_decimation_quadric_edge_collapse_with_texture(
            targetfacenum=faces, extratcoordw=weight, planarquadric=planar, preservenormal=True
        )
        made = meshes.current_mesh()
        uvs = made.wedge_tex_coord_matrix().reshape(-1, 3, 2)
        appearance = io.Appearance(source.appearance.materials, np.zeros(len(uvs), int), uvs)
        yield io.Geometry(made.vertex_matrix(), made.face_matrix().astype(np.int64), appearance=appearance)


def measure(path: Path, args: argparse.Namespace) -> tuple[dict[str, float], list[np.ndarray]]:
    source = io.read_geometry(path)
    frame, rays = Frame.around(source.points), Rays(source)
    mesh = Remesher(Mesh(frame.to_unit(source.points), mesh_of(source).faces), args.faces, None).compact()
    mesh, scores = Mesh(frame.to_own(mesh.vertices), mesh.faces), {}
    original = Original(source.points, None, source.faces, partial(color_at, source))
    texture_mesh(mesh, original, 64)  # so that loading the compiled loops is not timed
    for name, size in (("seconds_doubled", 2 * args.size), ("seconds", args.size)):
        began = time.process_time()
        maps = texture_mesh(mesh, original, size)
        scores[name] = time.process_time() - began
    for suffix in ("glb", "obj"):
        io.write_textured(args.out / f"{path.stem}.{suffix}", *mesh, maps)
    ours, blenders = (io.read_geometry(args.out / f"{path.stem}{ending}") for ending in (".glb", ".blender.glb"))
    meshlabs = max(meshlab(source, args.faces, args.out), key=rays.psnr)
    for name, result in (("tercet", ours), ("meshlab", meshlabs), ("blender", blenders)):
        scores |= {f"psnr_{name}": rays.psnr(result), f"faces_{name}": len(weld(mesh_of(result)).faces)}
    scores |= {"psnr_nearest": rays.psnr(ours, True), "fill": areas(maps.uvs).sum(), **rays.angles(mesh, maps)}
    scores["as_closed"] = is_watertight(mesh_of(ours)) == is_watertight(mesh)

    camera = Camera(camera_axes(35, 25), np.linalg.norm(frame.to_unit(source.points), axis=1).max(), 280)
    unit = Mesh(frame.to_unit(mesh.vertices), mesh.faces)
    given, *peers = (
        picture(camera, Mesh(frame.to_unit(one.points), mesh_of(one).faces), partial(color_at, one))
        for one in (source, meshlabs, blenders)
    )
    shown = camera.mesh(unit, maps.color_at, maps), camera.mesh(unit, None, maps), camera.mesh(unit, wires=True)
    return scores, [given, *shown, *peers]


def in_clients(files: list[Path], out: Path, size: int) -> list[dict[str, float]]:
    """The validator's findings, and the angle between the normals that Blender renders for source and result."""
    jobs = []
    for path in files:
        points = io.read_geometry(path, materials=False).points
        centre = (points.min(0) + points.max(0)) / 2
        view = {
            "centre": centre.tolist(),
            "radius": np.linalg.norm(points - centre, axis=1).max(),
            "towards": [1, 1, 1.5],
            "size": 160,
        }
        jobs += [{"file": path, "render": out / f"{path.stem}.source.npz", **view}]
        jobs += [
            {"file": out / f"{path.stem}.glb", "render": out / f"{path.stem}.npz", **view},
            {"file": out / f"{path.stem}.obj"},
        ]
    found, records = blender(jobs), []
    for number, (path, report) in enumerate(
        zip(files, validate([out / f"{path.stem}.glb" for path in files]), strict=True)
    ):
        truth, made = np.load(out / f"{path.stem}.source.npz")["Plain"], np.load(out / f"{path.stem}.npz")
        both = (truth[..., 3] > 0.5) & (made["Plain"][..., 3] > 0.5)
        records.append(
            {
                "validator_errors": report["numErrors"],
                "validator_warnings": report["numWarnings"],
                "blender_opens": all(
                    one["images"] == [[size, size]] * 2 for one in found[3 * number + 1 : 3 * number + 3]
                ),
                "blender_angle_mapped": mean_angle(made["Normal"][both, :3], truth[both, :3]),
                "blender_angle_plain": mean_angle(made["Plain"][both, :3], truth[both, :3]),
            }
        )
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/textures"))
    parser.add_argument("--faces", type=int, default=500)
    parser.add_argument("--size", type=int, default=1024)
    args = parser.parse_args()
    args.out, files = args.out.resolve(), io.find_files(args.folder.resolve(), [".glb"])
    args.out.mkdir(parents=True, exist_ok=True)
    blender([{"file": path, "decimate": args.out / f"{path.stem}.blender.glb", "faces": args.faces} for path in files])
    records, pictures = zip(*(measure(path, args) for path in files), strict=True)
    for path, record, more in zip(files, records, in_clients(files, args.out, args.size), strict=True):
        record |= more | {"doubled_over_single": record["seconds_doubled"] / record["seconds"]}
        print(json.dumps({"file": path.name} | {key: round(float(value), 3) for key, value in record.items()}))
    print(f"\n{len(files)} files{'mean':>25}{'least':>9}{'most':>9}")
    for key in records[0]:
        values = np.array([record[key] for record in records], float)
        print(f"{key:24}{values.mean():9.3f}{values.min():9.3f}{values.max():9.3f}")
    titles = ["scan", "Tercet", "its normal map", "its faces", "MeshLab", "Blender"]
    save_sheet(
        args.out / "textures.png",
        [pictures[index] for index in np.unique(np.linspace(0, len(files) - 1, PICTURED).astype(int))],
        titles,
    )


if __name__ == "__main__":
    main()
