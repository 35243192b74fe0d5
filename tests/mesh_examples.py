"""A small mesh model and shapes to train it on."""

import numpy as np
import pytest
import torch

from tercet.datasets.shapes import make_shape
from tercet.models.geometry.triangles import sample_surface
from tercet.models.mesh import (
    Frame,
    ModelConfig,
    Tokenizer,
    TokenizerConfig,
)
from tercet.models.mesh.config import EncoderConfig
from tercet.models.mesh.examples import Shape

ENCODER = EncoderConfig(points=64, width=16, heads=1, latents=2, latent_width=8)
SMALL = ModelConfig(width=32, depth=2, heads=2, head_width=32, encoder=ENCODER, count_dropout=1.0)
TOKENIZER = Tokenizer(TokenizerConfig(128))
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def shape_of(vertices, faces, seed=0, points=2048):
    vertices = Frame.around(np.array(vertices)).to_unit(np.array(vertices))
    cloud = sample_surface(vertices, np.array(faces), points, np.random.default_rng(seed))[:2]
    return Shape("shape", vertices, np.array(faces), *cloud, None, seed)


def built_in(name, seed):
    shape = make_shape(name, np.random.default_rng(seed))
    return shape_of(shape.vertices, shape.faces, seed, 4096)
