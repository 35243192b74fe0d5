import copy
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from mesh_examples import SMALL, TOKENIZER, built_in, cuda
from pretend_gpu import pretend_gpu

from tercet.common.errors import UserError
from tercet.models.mesh import (
    MeshModel,
)
from tercet.models.mesh.config import FlowConfig
from tercet.models.mesh.examples import collate, make_example
from tercet.models.mesh.networks.flow import LatentFlow
from tercet.models.mesh.networks.transformer import Transformer


@torch.no_grad()
def test_a_window_forgets_old_steps_but_not_the_condition():
    model, condition, steps = (
        Transformer(replace(SMALL, depth=1, window=4), 3),
        torch.randn(1, 3, 32),
        torch.randn(500, 32),
    )
    last = model(condition, steps, [500])[-1]
    torch.testing.assert_close(model(condition, steps[-4:], [4])[-1], last, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(model(-condition, steps, [500])[-1], last, atol=1e-3)
    with pytest.raises(UserError, match="model.max_positions"):
        Transformer(replace(SMALL, positions="learned", max_positions=99), 3)(condition, steps, [500])


@pytest.mark.parametrize("decoder", ["face", "token"])
def test_packing_and_checkpointing_change_no_gradient(decoder):
    config = replace(SMALL, decoder=decoder)
    examples = [make_example(built_in(name, 0), True, config, TOKENIZER) for name in ("table", "bowl")]
    gradients = []
    for checkpointing, batches in ((True, [examples]), (False, [examples[:1], examples[1:]])):
        torch.manual_seed(0)
        model = MeshModel(replace(config, checkpointing=checkpointing), TOKENIZER)
        sum(model(collate(batch))["ce"] for batch in batches).backward()
        gradients.append(torch.cat([value.grad.flatten() for value in model.parameters()]))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_coordinates_do_not_see_themselves():
    model = MeshModel(SMALL, TOKENIZER).decoder
    steps = collate([make_example(built_in("table", 0), True, SMALL, TOKENIZER)]).steps
    x, listed = model.read(steps)
    for axis in range(3):
        changed = steps["targets"].clone()
        changed[:, axis] = 5
        logits = [
            model.coordinates(x, listed, steps, steps["choices"], cells, model.table)
            for cells in (steps["targets"], changed)
        ]
        assert (logits[0] == logits[1]).all(2).all(0).tolist() == [later <= axis for later in range(3)]


def test_torch_compile_serves_batches_of_any_lengths():
    torch.manual_seed(0)
    plain, graphs, counts = Transformer(SMALL, 3), [], []
    compiled = copy.deepcopy(plain)
    compiled.blocks[0].compile(dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for lengths in ([5, 9], [11, 4, 7], [23]):
        inputs = torch.randn(len(lengths), 3, 32), torch.randn(sum(lengths), 32), lengths
        torch.testing.assert_close(compiled(*inputs), plain(*inputs))
        counts.append(len(graphs))
    assert counts == [2, 2, 2]


def test_the_flow_learns_which_latent_goes_with_which_image():
    torch.manual_seed(0)
    flow = LatentFlow(replace(SMALL, flow=FlowConfig(width=32, depth=1, heads=1)))
    latents, images = 5 + 3 * torch.randn(2, 2, 8), torch.randint(256, (2, 16, 16, 3), dtype=torch.uint8)
    flow.calibrate(latents)
    optimizer = torch.optim.Adam(flow.parameters(), 3e-3)
    for _ in range(200):
        flow(latents, images, torch.rand(2) < 0.1, torch.randn(2, 16, 2, 8), torch.rand(2, 16)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    distances = torch.cdist(flow.sample(images, torch.randn(2, 2, 8), 16, 1.5).flatten(1), latents.flatten(1))
    assert distances.diag().max() < distances.flip(0).diag().min() / 2


@cuda
@torch.no_grad()
def test_a_cuda_graph_captures_the_decoding_step():
    model, condition = Transformer(SMALL, 3).cuda().eval(), torch.randn(2, 3, 32, device="cuda")
    x, caches = torch.randn(2, 32, device="cuda"), [model.begin(condition, 8, static=True) for _ in range(2)]
    expected = [model.step(x, caches[0]) for _ in range(3)]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = model.step(x, caches[1])
    for value in expected:
        graph.replay()
        torch.testing.assert_close(out, value)


@pytest.mark.parametrize("device", ["pretend", pytest.param("cuda", marks=cuda)])
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
@pytest.mark.parametrize("changes", [{"window": 6}, {"positions": "learned", "heads": 8}])
@torch.no_grad()
def test_graphed_steps_equal_the_whole_pass_as_the_cache_grows_and_sequences_end(
    device, dtype, tolerance, changes, monkeypatch
):
    monkeypatch.setattr("tercet.models.mesh.decoding.gpu_step.GROWTH", 4)
    torch.manual_seed(0)
    model, condition, steps = (
        Transformer(replace(SMALL, **changes), 3).eval(),
        torch.randn(3, 3, 32),
        torch.randn(3, 11, 32),
    )
    expected, rows = model(condition, steps.flatten(0, 1), [11] * 3).view_as(steps), [0, 1, 2]
    with pretend_gpu() if device == "pretend" else nullcontext():
        cache = model.cuda().begin_decoding(condition.cuda(), 11, dtype)
        for step in range(11):
            if step == 7:
                cache.keep(torch.tensor(rows := [2, 0]))
            made = model.step(steps[rows, step].cuda(), cache).cpu()
            assert (made - expected[rows, step]).abs().max() < tolerance
        assert cache.memory.dtype == dtype and cache.graph is not None
