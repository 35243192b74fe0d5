"""A small scene of known solids, as one camera sees it. z is up, in metres."""

import json
from functools import cache

import numpy as np
import trimesh
from PIL import Image

from tercet.datasets.io import turn_up
from tercet.datasets.scanner import scan_mesh
from tercet.models.geometry.camera import Pinhole
from tercet.models.geometry.triangles import Mesh

CAMERA = np.array([0.1, -0.8, 0.75])
COLORS = np.array([[0.9, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.2, 0.9], [0.9, 0.8, 0.1], [0.6, 0.6, 0.6]])


def box(sides, place, turn=0.0):
    pose = trimesh.transformations.euler_matrix(0, 0, turn)
    return trimesh.creation.box(sides, pose).apply_translation(np.add(place, (0, 0, sides[2] / 2)))


def solids():
    profile = [
        (0, 0),
        (0.035, 0),
        (0.06, 0.03),
        (0.07, 0.06),
        (0.065, 0.06),
        (0.055, 0.031),
        (0.033, 0.006),
        (0, 0.006),
    ]
    return {
        "lower": box((0.16, 0.11, 0.05), (-0.12, 0.02, 0), 0.4),
        "upper": box((0.08, 0.05, 0.07), (-0.12, 0.02, 0.05), -0.5),
        "bowl": trimesh.creation.revolve(np.array(profile)).apply_translation((0.06, -0.08, 0)),
        "can": trimesh.creation.cylinder(0.035, 0.11).apply_translation((0.15, 0.08, 0.055)),
    }


@cache
def scan():
    """Points, colours, and each point's index into `solids`, or -1 on the table."""
    meshes = [*solids().values(), box((0.56, 0.44, 0.001), (0, 0.04, -0.001))]
    whole = trimesh.util.concatenate(meshes)
    vertices, camera = (turn_up(np.array(values), "z", "y") for values in (whole.vertices, CAMERA[None]))
    seen = scan_mesh(vertices, np.array(whole.faces), np.random.default_rng(0), 30_000, camera, 0.0007, 0)
    kept = np.unique(np.floor(seen.points / 0.005), axis=0, return_index=True)[1]
    owners = np.searchsorted(np.cumsum([len(mesh.faces) for mesh in meshes]), seen.faces[kept], side="right")
    return turn_up(seen.points[kept], "y", "z"), COLORS[owners], np.where(owners < 4, owners, -1)


def save_frame(folder):
    """The same solids in a room, as a low camera saves them: it sees more wall than table. Returns that camera."""
    room = [box((0.7, 0.5, 0.03), (0, 0.04, -0.03)), box((6, 0.1, 4), (0, 0.4, -0.7)), box((6, 6, 0.1), (0, 0, -0.8))]
    meshes = [*solids().values(), *room]
    whole = trimesh.util.concatenate(meshes)
    camera = Pinhole.looking_at(np.array([0.1, -0.75, 0.4]), np.array([0, 0, 0.12]), 260.0, (180, 240), up="z")
    view = camera.look(Mesh(np.array(whole.vertices), np.array(whole.faces)))
    depth = view.depth + np.random.default_rng(0).normal(0, 0.0005, view.depth.shape)
    owners = np.searchsorted(np.cumsum([len(mesh.faces) for mesh in meshes]), view.faces, side="right")
    colors = COLORS[owners.clip(max=4)] * (0.6 + 0.4 * view.normals[..., 2:].clip(0))
    for name, pixels in (
        ("depth", np.rint(1000 * depth).astype(np.uint16)),
        ("color", (255 * colors).astype(np.uint8)),
    ):
        (folder / name).mkdir(parents=True)
        Image.fromarray(pixels).save(folder / name / "0.png")
    (folder / "camera.json").write_text(json.dumps({"fx": 260, "fy": 260, "ppx": 119.5, "ppy": 89.5}))
    return camera
