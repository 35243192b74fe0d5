"""A box and a ball for the geometry tests."""

import numpy as np
import trimesh

from tercet.models.geometry.triangles import joined as join
from tercet.models.geometry.triangles import sample_surface
from tercet.models.mesh import Mesh


def as_mesh(shape):
    return Mesh(np.array(shape.vertices), np.array(shape.faces))


BOX = as_mesh(trimesh.creation.box([1.5, 1.0, 0.5]))
BALL = as_mesh(trimesh.creation.icosphere(4, 0.9))


def cloud(mesh, count=4096):
    return sample_surface(*mesh, count, np.random.default_rng(0))[:2]


def joined(*meshes):
    return join(list(meshes))
