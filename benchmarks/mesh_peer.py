"""MeshLab's way to a compact mesh (pip install pymeshlab), and its own count of crossing faces."""

import numpy as np
import pymeshlab

from tercet.models.geometry.edges import keep_faces
from tercet.models.geometry.triangles import Mesh, weld


def _open(mesh: Mesh) -> pymeshlab.MeshSet:
    lab = pymeshlab.MeshSet()
    lab.add_mesh(pymeshlab.Mesh(mesh.vertices, mesh.faces.astype(np.int32)))
    return lab


def decimate(mesh: Mesh, faces: int) -> Mesh:
    lab = _open(weld(mesh))
    lab.meshing_decimation_quadric_edge_collapse(targetfacenum=faces, preservenormal=True, preservetopology=True)
    return Mesh(lab.current_mesh().vertex_matrix(), lab.current_mesh().face_matrix().astype(np.int64))


def reconstruct(points: np.ndarray, true_normals: np.ndarray, depth: int = 8) -> Mesh:
    """Outlier removal, then screened Poisson on normals with the truth's signs, clipped to the points' box."""
    lab = pymeshlab.MeshSet()
    lab.add_mesh(pymeshlab.Mesh(points))
    lab.compute_selection_point_cloud_outliers(propthreshold=0.3, knearest=200)  # the defaults leave strays
    kept = ~lab.current_mesh().vertex_selection_array()
    points = points[kept]
    lab.add_mesh(pymeshlab.Mesh(points))
    lab.compute_normal_for_point_clouds(k=24)
    normals = lab.current_mesh().vertex_normal_matrix()
    normals *= np.where((normals * true_normals[kept]).sum(1, keepdims=True) < 0, -1, 1)
    lab.add_mesh(pymeshlab.Mesh(points, v_normals_matrix=normals))
    lab.generate_surface_reconstruction_screened_poisson(depth=depth, threads=1)
    mesh = Mesh(lab.current_mesh().vertex_matrix(), lab.current_mesh().face_matrix().astype(np.int64))
    inside = ((mesh.vertices >= points.min(0)) & (mesh.vertices <= points.max(0))).all(1)
    return keep_faces(mesh, inside[mesh.faces].all(1))


def crossing_share(mesh: Mesh) -> float:
    lab = _open(mesh)
    lab.compute_selection_by_self_intersections_per_face()
    return float(lab.current_mesh().face_selection_array().mean())
