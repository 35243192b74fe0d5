"""A small authored asset, written as glTF by hand."""

import base64
import io
import json

import numpy as np
import trimesh
from PIL import Image

ORANGE, WHITE = (200, 110, 50), (255, 255, 255)
HINGE = [1.0, 0.5, 0.0]


def image(pixels):
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(buffer, "PNG")
    return {"uri": "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()}


def grid(side):
    """The unit square as UVs and faces."""
    uvs = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), 2).reshape(-1, 2)
    first = np.arange(side * side).reshape(side, side)[:-1, :-1].ravel()
    return uvs, (first[:, None] + [0, 1, side + 1, 0, side + 1, side]).reshape(-1, 3)


class Gltf:
    def __init__(self):
        self.tree = {"asset": {"version": "2.0"}, "accessors": [], "bufferViews": [], "meshes": []}
        self.body = b""

    def accessor(self, values, kind="<f4"):
        values = np.asarray(values, kind).reshape(len(values), -1)
        self.tree["bufferViews"].append({"buffer": 0, "byteOffset": len(self.body), "byteLength": values.nbytes})
        self.body += values.tobytes()
        entry = {"bufferView": len(self.tree["accessors"]), "count": len(values)}
        entry["componentType"] = {"<f4": 5126, "<u4": 5125, "<u2": 5123}[kind]
        entry["type"] = {1: "SCALAR", 16: "MAT4"}.get(values.shape[1], f"VEC{values.shape[1]}")
        self.tree["accessors"].append(entry | {"min": values.min(0).tolist(), "max": values.max(0).tolist()})
        return entry["bufferView"]

    def mesh(self, faces, material, **attributes):
        own = {name: self.accessor(values, "<u2" if "JOINTS" in name else "<f4") for name, values in attributes.items()}
        primitive = {"attributes": own, "indices": self.accessor(np.ravel(faces), "<u4"), "material": material}
        self.tree["meshes"].append({"primitives": [primitive]})
        return len(self.tree["meshes"]) - 1

    def save(self, path, **tables):
        buffer = {"uri": "data:application/octet-stream;base64," + base64.b64encode(self.body).decode()}
        path.write_text(json.dumps(self.tree | tables | {"buffers": [buffer | {"byteLength": len(self.body)}]}))
        return path


def write_gate(path):
    """A painted ball. On a hinge, a steel knob that is shown twice, once mirrored, and a wavy flag with a hole."""
    gltf = Gltf()
    ball = trimesh.creation.icosphere(3)
    gltf.mesh(ball.faces, 0, POSITION=ball.vertices, NORMAL=ball.vertices, TEXCOORD_0=0.5 + 0.5 * ball.vertices[:, :2])
    gltf.mesh(ball.faces, 1, POSITION=0.3 * ball.vertices, NORMAL=ball.vertices)
    uvs, faces = grid(15)
    gltf.mesh(faces, 2, POSITION=np.column_stack([uvs, 0.1 * np.sin(5 * uvs[:, 0])]), TEXCOORD_0=uvs)

    ramp = np.linspace(0, 255, 32)
    paint = np.dstack([*np.meshgrid(ramp, ramp), np.full((32, 32), 60)])
    flag = np.full((16, 16, 4), 255)
    flag[5:11, 5:11] = 0
    painted = {"name": "paint", "normalTexture": {"index": 2, "scale": 1}, "occlusionTexture": {"index": 0}}
    painted["pbrMetallicRoughness"] = {"baseColorTexture": {"index": 0}, "metallicFactor": 0, "roughnessFactor": 0.8}
    steel = {"name": "steel", "emissiveFactor": [0, 0, 1]}
    steel["pbrMetallicRoughness"] = {"baseColorFactor": [0.5, 0.5, 0.5, 1], "roughnessFactor": 0.2}
    cloth = {"name": "cloth", "alphaMode": "MASK", "doubleSided": True}
    cloth["pbrMetallicRoughness"] = {"baseColorTexture": {"index": 1}, "metallicFactor": 0}
    nodes = [
        {"name": "post", "mesh": 0, "children": [1]},
        {"name": "hinge", "translation": HINGE, "rotation": [0, 0.6, 0, 0.8], "children": [2, 3, 4]},
        {"name": "knob", "mesh": 1, "translation": [0.8, -0.7, 0]},
        {"name": "mirrored knob", "mesh": 1, "translation": [1.6, -0.7, 0], "scale": [-1, 1, 1]},
        {"name": "flag", "mesh": 2, "translation": [0.5, 0, 0]},
    ]
    swing = {"input": gltf.accessor([0, 1]), "output": gltf.accessor([[0, 0, 0, 1], [0, 1, 0, 0]])}
    channel = {"sampler": 0, "target": {"node": 1, "path": "rotation"}}
    return gltf.save(
        path,
        nodes=nodes,
        scenes=[{"nodes": [0]}],
        materials=[painted, steel, cloth],
        images=[image(paint), image(flag), image([[(180, 128, 244)]])],
        textures=[{"source": number} for number in range(3)],
        animations=[{"samplers": [swing], "channels": [channel]}],
    )


def write_labelled_box(path):
    """An orange box from (0, 0, 0) to (1, 2, 3). Just off its +z side is a clear label with a white middle."""
    gltf = Gltf()
    box = trimesh.creation.box(bounds=[(0, 0, 0), (1, 2, 3)])
    gltf.mesh(box.faces, 0, POSITION=box.vertices, TEXCOORD_0=np.zeros((8, 2)))
    uvs, faces = grid(2)
    gltf.mesh(faces, 1, POSITION=np.column_stack([0.1 + uvs * (0.8, 1.8), np.full(4, 3.002)]), TEXCOORD_0=uvs)
    label = np.zeros((16, 16, 4))
    label[5:11, 5:11] = 255
    materials = [{"pbrMetallicRoughness": {"baseColorTexture": {"index": number}}} for number in range(2)]
    materials[1]["alphaMode"] = "MASK"
    images = [image([[ORANGE]]), image(label)]
    return gltf.save(path, materials=materials, images=images, textures=[{"source": 0}, {"source": 1}])


def write_arm(path):
    """A tube along y whose upper half follows a second joint, which is bent, and a morph target that widens it."""
    gltf = Gltf()
    uvs, faces = grid(25)
    rim = np.stack([np.sin(2 * np.pi * uvs[:, 0]), 0 * uvs[:, 0], np.cos(2 * np.pi * uvs[:, 0])], 1)
    points = 0.2 * rim + np.outer(uvs[:, 1], [0, 2, 0])
    upper = (5 * points[:, 1] - 4.5).clip(0, 1)
    weights = np.column_stack([1 - upper, upper, 0 * uvs])
    gltf.mesh(faces, 0, POSITION=points, JOINTS_0=(weights > 0) * [0, 1, 0, 0], WEIGHTS_0=weights)
    gltf.tree["meshes"][0]["primitives"][0]["targets"] = [{"POSITION": gltf.accessor(0.1 * rim)}]
    binds = np.tile(np.eye(4).ravel(), (2, 1))
    binds[1, 13] = -1
    nodes = [{"mesh": 0, "skin": 0}, {"children": [2]}, {"translation": [0, 1, 0], "rotation": [0.28, 0, 0, 0.96]}]
    skins = [{"joints": [1, 2], "inverseBindMatrices": gltf.accessor(binds)}]
    return gltf.save(path, nodes=nodes, scenes=[{"nodes": [0, 1]}], skins=skins, materials=[{}])
