"""Run by Blender's own Python, through `clients.blender`: decimate a whole glTF scene, or render it from four sides."""

import json
import sys
import time
from typing import Any

import bpy
import numpy as np
from mathutils import Vector

vars(np).setdefault("bool", bool)  # Blender 3.4's glTF importer uses it, and numpy 1.24 lacks it
VIEWS = ((0.5, -0.8, 0.35), (-0.85, -0.3, 0.15), (-0.3, 0.75, 0.6), (0.8, 0.5, -0.3))  # towards the camera; z is up


def load(path: str) -> list[Any]:
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.ops.import_scene.gltf(filepath=path)
    for thing in list(bpy.data.objects):
        if thing.type == "LIGHT":
            bpy.data.objects.remove(thing)
        elif thing.type == "ARMATURE":
            thing.data.pose_position = "REST"
    return [thing for thing in bpy.data.objects if thing.type == "MESH"]


def decimate(things: list[Any], job: dict[str, Any]) -> None:
    for thing in things:
        if job["weld"]:  # or every seam tears open; but it costs the custom normals
            thing.modifiers.new("weld", "WELD").merge_threshold = 1e-5 * max(np.abs(thing.bound_box).max(), 0.1)
        thing.modifiers.new("decimate", "DECIMATE").ratio = job["ratio"]
    bpy.ops.export_scene.gltf(filepath=job["decimate"], export_apply=True, export_animations=False)


def render(things: list[Any], job: dict[str, Any]) -> None:
    """Direct light of a sun and the sky, without shadows, so that few samples give little noise."""
    scene = bpy.context.scene
    scene.render.engine = "CYCLES"
    scene.cycles.samples = 8
    scene.cycles.use_denoising = scene.cycles.use_adaptive_sampling = False
    scene.cycles.diffuse_bounces = scene.cycles.glossy_bounces = 0
    scene.render.use_persistent_data = scene.render.film_transparent = True
    scene.render.resolution_x = scene.render.resolution_y = job["size"]
    scene.view_settings.view_transform = "Standard"
    scene.world = bpy.data.worlds.new("sky")
    scene.world.color = (0.5, 0.5, 0.5)
    for thing in things:
        thing.visible_shadow = thing.visible_diffuse = thing.visible_glossy = False
    bpy.ops.object.light_add(type="SUN")
    sun = bpy.context.object
    sun.data.energy = 2.5
    bpy.ops.object.camera_add()
    scene.camera = bpy.context.object
    lens = scene.camera.data
    lens.type = "ORTHO"
    lens.ortho_scale = 2 * job["radius"]
    lens.clip_start = job["radius"] / 10
    lens.clip_end = job["radius"] * 10
    x, y, z = job["centre"]
    for number, view in enumerate(VIEWS):
        turn = Vector(view).to_track_quat("Z", "Y")
        scene.camera.rotation_euler = turn.to_euler()
        scene.camera.location = Vector((x, -z, y)) + Vector(view).normalized() * 3 * job["radius"]
        sun.rotation_euler = (turn @ Vector((-0.4, 0.5, 0.75))).to_track_quat("Z", "Y").to_euler()
        scene.render.filepath = f"{job['render']}.{number}.png"
        bpy.ops.render.render(write_still=True)


if __name__ == "__main__":
    for job in json.loads(sys.stdin.read()):
        began = time.process_time()
        things = load(job["file"])
        found = {"objects": sorted(thing.name for thing in things)}
        if "decimate" in job:
            decimate(things, job)
        if "render" in job:
            render(things, job)
        print(f"\nfound: {json.dumps(found | {'seconds': time.process_time() - began})}", flush=True)
