"""Run by Blender's own Python, through `clients.blender`: import files, and decimate or render them."""

import json
import sys
from typing import Any

import bpy
import numpy as np
from mathutils import Vector

vars(np).setdefault("bool", bool)  # Blender 3.4's glTF importer uses it, and numpy 1.24 lacks it


def load(path: str) -> Any:
    bpy.ops.wm.read_factory_settings(use_empty=True)
    if path.endswith(".glb"):
        bpy.ops.import_scene.gltf(filepath=path)
    else:
        bpy.ops.wm.obj_import(filepath=path)
        for image in bpy.data.images:
            if image.filepath.endswith(".normal.png"):  # MTL cannot say so, and Blender 3.4 assumes sRGB
                image.colorspace_settings.name = "Non-Color"
    return next(thing for thing in bpy.data.objects if thing.type == "MESH")


def decimate(thing: Any, faces: int, path: str) -> None:
    thing.modifiers.new("weld", "WELD").merge_threshold = 1e-7  # or every UV seam would tear open
    thing.modifiers.new("decimate", "DECIMATE").ratio = faces / len(thing.data.polygons)
    bpy.ops.export_scene.gltf(filepath=path, export_apply=True)


def render(thing: Any, job: dict[str, Any]) -> None:
    """Saves [size, size, 4] for each of the shader's base colour (linear) and normal, in the file's axes."""
    scene, (x, y, z), size = bpy.context.scene, job["towards"], job["size"]
    scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 1, False
    scene.cycles.filter_width, scene.render.film_transparent = 0.01, True
    scene.render.resolution_x = scene.render.resolution_y = size
    scene.render.image_settings.file_format, scene.render.filepath = "OPEN_EXR", job["render"] + ".exr"
    scene.render.image_settings.color_mode = "RGBA"
    bpy.ops.object.camera_add()
    scene.camera, towards = bpy.context.object, Vector((x, -z, y)).normalized()
    scene.camera.rotation_euler = towards.to_track_quat("Z", "Y").to_euler()
    x, y, z = job["centre"]
    scene.camera.location = Vector((x, -z, y)) + towards * 2 * job["radius"]
    lens = scene.camera.data
    lens.type, lens.ortho_scale, lens.clip_start = "ORTHO", 2 * job["radius"], job["radius"] / 10

    tree = thing.active_material.node_tree
    shader, output = tree.nodes["Principled BSDF"], tree.nodes["Material Output"]
    plain = tree.nodes.new("ShaderNodeNewGeometry").outputs["Normal"]
    shown = {name: link.from_socket for name in ("Base Color", "Normal") for link in shader.inputs[name].links}
    pictures = {}
    for name, socket in ({"Normal": plain, "Plain": plain} | shown).items():
        lifted = tree.nodes.new("ShaderNodeVectorMath")  # light cannot be negative
        lifted.inputs[1].default_value = (1, 1, 1)
        tree.links.new(socket, lifted.inputs[0])
        tree.links.new(lifted.outputs[0], output.inputs["Surface"])
        bpy.ops.render.render(write_still=True)
        pixels = np.array(bpy.data.images.load(scene.render.filepath).pixels[:]).reshape(size, size, 4)[::-1] - [
            1,
            1,
            1,
            0,
        ]
        pictures[name] = pixels if name == "Base Color" else pixels[..., [0, 2, 1, 3]] * [1, 1, -1, 1]
    np.savez(job["render"], **pictures)


if __name__ == "__main__":
    for job in json.loads(sys.stdin.read()):
        thing = load(job["file"])
        found = {"faces": len(thing.data.polygons), "images": [list(image.size) for image in bpy.data.images]}
        if "decimate" in job:
            decimate(thing, job["faces"], job["decimate"])
        if "render" in job:
            render(thing, job)
        print(f"\nfound: {json.dumps(found)}", flush=True)
