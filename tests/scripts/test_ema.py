"""The example of docs/architecture.md, applied to a copy of train_mesh.py."""

import json
import re

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.kills import outcome
from benchmarks.launch import ROOT, launch
from tercet.common.logs import read_metrics
from tercet.common.weights import read_weights

STOP_IN_STEP_6 = """
import signal, tercet.common.state
count = tercet.common.state.TrainState.count_step
def counted(state):
    count(state)
    if state.step == 6:
        signal.raise_signal(signal.SIGTERM)
tercet.common.state.TrainState.count_step = counted
"""
TINY = ["--config", ROOT / "tests/configs/mesh.yaml", "train.max_steps=8", "train.eval_every=99"]


@pytest.fixture
def edited(tmp_path):
    source = (ROOT / "train_mesh.py").read_text()
    [diff] = re.findall(r"```diff\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    for hunk in re.split(r"@@.*\n", diff)[1:]:
        old, new = ([line[1:] for line in hunk.splitlines() if line[0] in signs] for signs in (" -", " +"))
        [(found, indent)] = re.findall("^(( *)" + r"\n\2".join(map(re.escape, old)) + ")$", source, re.MULTILINE)
        source = source.replace(found, "\n".join(indent + line for line in new))
    (tmp_path / "train_mesh.py").write_text(source)
    return tmp_path


@pytest.mark.parametrize("shard", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_ema_is_checkpointed_resumed_evaluated_and_saved_as_the_best(shard, edited):
    words, ranks = [*TINY, f"train.shard={shard}", "--out"], 1 + shard
    launch("mesh", [*words, edited / "whole"], ranks, scripts=edited).finish()
    launch("mesh", [*words, edited / "cut"], ranks, STOP_IN_STEP_6, scripts=edited).finish(143)
    launch("mesh", [*words, edited / "cut"], ranks, scripts=edited).finish()
    assert outcome(edited / "cut") == outcome(edited / "whole")

    launch("mesh", ["eval", "--weights", edited / "whole", "--out", edited / "scored", "data.split=val"]).finish()
    scored = json.loads((edited / "scored/eval.json").read_text())
    assert scored["loss"] == pytest.approx(read_metrics(edited / "whole")[-1]["loss"], rel=1e-5)
    best, latest = read_weights(edited / "whole").tensors, load_file(edited / "whole/model.safetensors")
    assert best.keys() == latest.keys() and not all(torch.equal(best[name], latest[name]) for name in best)


def test_a_checkpoint_and_a_script_that_differ_in_their_parts_are_refused(edited):
    launch("mesh", [*TINY, "--out", edited / "plain"]).finish()
    assert "holds no 'ema'" in launch("mesh", [*TINY, "--out", edited / "plain"], scripts=edited).finish(2)
    launch("mesh", [*TINY, "--out", edited / "averaged"], scripts=edited).finish()
    assert "its tensor ema/" in launch("mesh", [*TINY, "--out", edited / "averaged"]).finish(2)
