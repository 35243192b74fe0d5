"""A scene for MuJoCo: one XML file with its meshes in it, and a PNG beside it for each texture."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree as xml

import numpy as np

from .cameras import Camera
from .textured import GREY, Node, distinct_corners, png, safe_stem
from .write import save

FRICTION = "1 0.005 0.001"  # sliding, twisting and rolling; at MuJoCo's rolling 0.0001, a lying can never stops
KILOBYTES_A_PIECE = 256  # of MuJoCo's arena: a piece may have several contacts of six rows each, in a heap too


class Body(NamedTuple):
    """In metres and kilograms, z up."""

    node: Node
    pieces: list[np.ndarray]  # the corners of convex shapes
    mass: float | None  # None for what never moves
    centre: np.ndarray  # [3] of mass
    inertia: np.ndarray  # [3, 3] about it


def texture_files(path: Path, nodes: Sequence[Node]) -> dict[str, Path]:
    """By the name of each node that has colour."""
    return {
        node.name: path.with_name(f"{safe_stem(path.stem)}.{safe_stem(node.name)}.png")
        for node in nodes
        if node.maps is not None and node.maps.base_color is not None
    }


def write_mjcf(path: Path, bodies: Sequence[Body], cameras: Sequence[Camera] = ()) -> None:
    root = xml.Element("mujoco", model=safe_stem(path.stem))
    textures = texture_files(path, [one.node for one in bodies])
    xml.SubElement(root, "size", memory=f"{32 + KILOBYTES_A_PIECE * sum(len(one.pieces) for one in bodies) // 1024}M")
    # Several contacts for each pair of meshes, or a box rocks on one; and friction that lets nothing creep.
    option = xml.SubElement(root, "option", integrator="implicitfast", cone="elliptic", noslip_iterations="2")
    xml.SubElement(option, "flag", multiccd="enable")
    defaults = xml.SubElement(root, "default")
    kinds = {
        "visual": {"group": "2", "contype": "0", "conaffinity": "0"},
        "collision": {"group": "3", "condim": "6", "friction": FRICTION},
    }
    for kind, settings in kinds.items():
        xml.SubElement(xml.SubElement(defaults, "default", {"class": kind}), "geom", settings, type="mesh")
    assets = xml.SubElement(root, "asset")
    world = xml.SubElement(root, "worldbody")
    xml.SubElement(world, "light", directional="true", dir="-0.3 0.4 -1", castshadow="false")
    for camera in cameras:  # MuJoCo's looks along -z, with y up, and through the middle of its image
        height, width = camera.shape
        view = {
            "pos": _numbers(camera.position),
            "xyaxes": _numbers(camera.axes.T[:2] * [[1], [-1]]),
            "fovy": _numbers(np.degrees(2 * np.arctan(np.array(height / 2 / camera.intrinsics[1])))),
            "resolution": f"{width} {height}",
        }
        xml.SubElement(world, "camera", view, name="camera")
    for node, pieces, mass, centre, inertia in bodies:
        name = node.name
        corners = node.vertices[node.faces] - centre
        body = xml.SubElement(world, "body", name=name, pos=_numbers(centre))
        if mass is not None:
            xml.SubElement(body, "freejoint", name=name)
            moments = _numbers(inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]])
            xml.SubElement(body, "inertial", pos="0 0 0", mass=_numbers(np.array(mass)), fullinertia=moments)
        look = {"rgba": f"{GREY} {GREY} {GREY} 1"}
        if node.maps is not None and node.maps.base_color is not None:
            save(textures[name], [png(node.maps.base_color)])
            xml.SubElement(assets, "texture", name=name, type="2d", file=textures[name].name)
            xml.SubElement(assets, "material", name=name, texture=name, specular="0.1")
            corners = np.dstack([corners, node.maps.uvs])
            look = {"material": name}
        rows, faces = distinct_corners(corners)
        mesh = xml.SubElement(assets, "mesh", name=name, vertex=_numbers(rows[:, :3]), face=_numbers(faces))
        if name in textures:
            mesh.set("texcoord", _numbers(rows[:, 3:]))
        xml.SubElement(body, "geom", {"class": "visual", **look}, name=name, mesh=name)
        for number, piece in enumerate(pieces):
            xml.SubElement(assets, "mesh", name=f"{name}/{number}", vertex=_numbers(piece - centre))
            xml.SubElement(body, "geom", {"class": "collision"}, name=f"{name}/{number}", mesh=f"{name}/{number}")
    xml.indent(root)
    save(path, [xml.tostring(root, "utf-8"), b"\n"])


def _numbers(values: np.ndarray) -> str:
    return " ".join(f"{value:.7g}" for value in values.ravel().tolist())
