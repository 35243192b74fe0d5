"""A program with torch settings of its own, which tercet.load must neither feel nor change.

The test of the wheel runs it, as it has Tercet installed: host_program.py FOLDER_OF_RUNS TASK...
"""

import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tercet
from tercet.common.weights import read_weights, write_weights

RUNS, TASKS = Path(sys.argv[1]), sys.argv[2:]
SETTINGS = {"mesh": {"candidates": 2, "clean": False, "max_faces": 12}, "cls": {"classes": "names.txt"}, "seg": {}}
NUMBERS = {
    "mesh": lambda result: result.raw.vertices,
    "cls": lambda result: [dict(result["top"])[name] for name in ("mug", "tea pot")],
    "seg": lambda result: np.concatenate([result.labels, result.scores]),
}


def results(points):
    return [NUMBERS[task](tercet.load(RUNS / task, predict=SETTINGS[task]).predict(points)) for task in TASKS]


def random_states():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()


Path("names.txt").write_text("mug\ntea pot\n")
points, before = torch.from_numpy(np.load(RUNS / "table.npy")[:500]).bfloat16(), random_states()
plain = results(points.double().numpy())
assert random_states() == before and all(map(len, plain))
torch.set_default_dtype(torch.float64)
with torch.autocast("cpu"), torch.device("meta"):
    np.testing.assert_equal(results(points.requires_grad_()), plain)
    assert torch.is_autocast_enabled("cpu") and torch.zeros(1).is_meta and torch.zeros(1).dtype == torch.float64

weights = read_weights(RUNS / "mesh")
del weights.config["predict"]["candidates"]  # as if this key had come later
write_weights(Path("older.safetensors"), weights.tensors, weights.metadata)
assert tercet.load("older.safetensors", predict={"candidates": 3}).config.candidates == 3
with pytest.raises(ValueError, match="did you mean 'predict.candidates'"):
    tercet.load("older.safetensors", predict={"candidate": 3})
