import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh

from datasets.mesh import Shape
from datasets.shapes import make_shape
from datasets.surface import sample_surface
from models.errors import ModelError
from models.mesh import (
    Frame,
    Mesh,
    MeshModel,
    MeshPredictor,
    ModelConfig,
    PredictConfig,
    Tokenizer,
    TokenizerConfig,
    metrics,
    snap,
)
from models.mesh.answerers import Answerer, CompiledAnswerer, new_answerer
from models.mesh.config import EncoderConfig, FlowConfig
from models.mesh.examples import collate, make_example
from models.mesh.face_decoder import FaceDecoder
from models.mesh.flow import LatentFlow
from models.mesh.front import FACES
from models.mesh.generate_faces import _allowed_box, _answer, _merge_choices
from models.mesh.lessons import teach
from models.mesh.questions import FREE, SHORTLIST, SKIP_GATE, Questions, blank_questions
from models.mesh.sampler import Sampler
from models.mesh.scaffold import build_scaffold
from models.mesh.site import new_site
from models.mesh.transformer import Transformer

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


def fit(config, batches, steps, lr=1e-2):
    torch.manual_seed(0)
    model = MeshModel(config, TOKENIZER)
    optimizer = torch.optim.Adam(model.parameters(), lr, betas=(0.9, 0.95))
    batches = [collate([make_example(shape, True, config, TOKENIZER) for shape in shapes]) for shapes in batches]
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = lr * min(1, 3 - 3 * step / steps)
        batch = batches[step % len(batches)]
        (model(batch)["ce"] / sum(batch.lengths)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


def predictor(model, **settings):
    return MeshPredictor(model, PredictConfig(**{"candidates": 1, "max_faces": 400, **settings}), 4096, 16)


@pytest.mark.parametrize("path", ["compiled", "torch", "static"])
@pytest.mark.parametrize("settings", [{}, {"window": 4}, {"positions": "learned"}, {"width": 40}])
@torch.no_grad()
def test_cached_steps_match_the_packed_pass(path, settings):
    torch.manual_seed(0)
    model = Transformer(replace(SMALL, **settings), 3).eval()
    for value in model.parameters():
        value += 0.1 * torch.randn_like(value)
    condition, steps = torch.randn(6, 3, model.config.width), torch.randn(6, 15, model.config.width)
    expected = model(condition, steps.flatten(0, 1), [15] * 6).view_as(steps)
    cache, rows = model.begin(condition, 15, static=path == "static"), torch.arange(6)
    assert (cache.weights is None) == (path == "static")
    if path == "torch":
        cache.weights = None
    for step in range(15):
        if kept := {4: [5, 0, 2, 3, 1], 7: [0, 2, 2], 11: [1]}.get(step):
            cache.keep(torch.tensor(kept))
            rows = rows[kept]
        torch.testing.assert_close(model.step(steps[rows, step], cache), expected[rows, step], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("settings", "bins"), [({}, 128), ({"width": 24, "head_width": 21}, 50)])
@torch.no_grad()
def test_compiled_heads_match_the_modules(settings, bins):
    torch.manual_seed(0)
    config, shape, rng = replace(SMALL, **settings), built_in("chair", 0), np.random.default_rng(0)
    decoder, condition = FaceDecoder(config, bins, 3).eval(), torch.randn(5, 3, config.width)
    for value in decoder.parameters():
        value += 0.1 * torch.randn_like(value)
    lesson = teach(snap(shape.vertices, shape.faces, bins), build_scaffold(shape.points, shape.normals, bins, 700))[0]
    plain, compiled = Answerer(decoder, condition, 8), new_answerer(decoder, condition, 8)
    plain.cache.weights = None
    assert isinstance(compiled, CompiledAnswerer)
    for step in range(8):
        questions = Questions(*(array[5 * step : 5 * step + 5] for array in lesson))
        spelled = (
            np.array([0, 2, 3]),
            np.array([FREE, *rng.integers(SHORTLIST, FREE, 2)]),
            rng.integers(bins, size=(3, 3)),
        )
        spelled[2][0] = questions.gate[0, 1]  # an echo
        results = [
            [answerer.choice_logits(questions), *(answerer.coordinate_logits(*spelled, axis) for axis in range(3))]
            for answerer in (compiled, plain)
        ]
        torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)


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
    with pytest.raises(ModelError, match="model.max_positions"):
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


def test_sampling_follows_temperature_top_k_and_top_p():
    logits, rows = torch.tensor([0.5, 0.3, 0.15, 0.05, 0]).log().repeat(20000, 1), torch.arange(20000)

    def shares(temperature, **settings):
        return (
            torch.bincount(Sampler(torch.full((20000,), temperature), **settings)(logits, rows), minlength=5) / 20000
        ).tolist()

    assert shares(0.0) == [1, 0, 0, 0, 0] and shares(1.0) == pytest.approx([0.5, 0.3, 0.15, 0.05, 0], abs=0.015)
    assert shares(1.0, top_k=2) == pytest.approx([0.625, 0.375, 0, 0, 0], abs=0.015)
    assert shares(0.5, top_p=0.7) == pytest.approx([0.735, 0.265, 0, 0, 0], abs=0.015)


@pytest.mark.parametrize("settings", [{"decoder": "token"}, {"local": False}, {}])
def test_two_meshes_are_memorised_told_apart_and_continued(settings):
    shapes = [shape_of(m.vertices, m.faces) for m in (trimesh.creation.box([1, 2, 3]), trimesh.creation.cone(1, 2, 5))]
    generator = predictor(fit(replace(SMALL, **settings), [shapes], 200))
    for shape in shapes:
        truth = snap(shape.vertices, shape.faces, 128)
        first_face = Mesh(truth.vertices / 64 - 1, truth.faces[:1])
        for start in (None, first_face):
            result = generator.generate(shape.points, shape.normals, None, 0, start)
            assert result.completed and all(
                np.array_equal(*pair) for pair in zip(snap(*result.raw, 128), truth, strict=True)
            )


@pytest.mark.parametrize("settings", [{"decoder": "token"}, {}, {"condition": "none"}])
def test_an_untrained_model_still_makes_valid_meshes_that_hold_their_start(settings):
    torch.manual_seed(0)
    model, shape = MeshModel(replace(SMALL, **settings), TOKENIZER), built_in("table", 0)
    start = Mesh(np.array([[0, 0, 0], [0.5, 0, 0], [0, 0.5, 0]]), np.array([[0, 1, 2]]))
    generator = predictor(model, guided=False, greedy=False, max_faces=30, clean=False, candidates=3)
    mesh = generator.generate(shape.points, shape.normals, None, 0, start).mesh
    assert 1 <= len(mesh.faces) <= 31 and len(snap(*mesh, 128).faces) == len(mesh.faces)
    assert metrics.distances_to(mesh, np.array([[0.1, 0.1, 0]]))[0][0] < 1e-9


@pytest.fixture(scope="module")
def trained():
    names = ("table", "chair", "bottle", "car", "tree", "sofa")
    return fit(SMALL, [[built_in(name, seed) for name in names[seed % 2 :: 2]] for seed in range(10)], 120)


@pytest.mark.parametrize("given", ["normals", "points", "mesh"])
def test_an_unseen_class_is_rebuilt_in_its_own_coordinates(trained, given):
    shape, offset = built_in("mushroom", 99), np.array([4e6, 5e5, 100])
    truth = Mesh(shape.vertices[:, [0, 2, 1]] * [1, -1, 1] * 30 + offset, shape.faces)
    points, normals, _ = sample_surface(*truth, 6000, np.random.default_rng(0))
    inputs = {"normals": (points, normals), "points": (points,), "mesh": (truth.vertices, None, truth.faces)}[given]
    result = predictor(trained, candidates=3).predict(*inputs, up="z")
    assert result.completed and not result.warnings and result.distance < 0.005
    assert metrics.compare(result.mesh, truth)["chamfer"] < 0.005 and len(result.faces) < 2 * len(truth.faces)
    assert (
        given == "points"
        or (metrics.face_normals(result.mesh) * (result.vertices[result.faces[:, 0]] - offset)).sum() > 0
    )


def test_a_mesh_ends_close_to_its_input_in_spite_of_mistakes(trained):
    # Parts that run into each other hide corners, so mistakes are certain here.
    for shape in (built_in(name, seed) for name in ("sofa", "bookshelf", "cabinet") for seed in (50, 51, 52)):
        result = predictor(trained, max_faces=2000).generate(shape.points, shape.normals, None, 0)
        assert result.completed and result.distance < 0.005


@pytest.mark.parametrize(("boxed", "faces"), [(True, 0), (False, 1)])
def test_only_the_box_stops_a_sliver_that_sticks_out_of_the_input(boxed, faces):
    slab = trimesh.creation.box([2, 0.2, 2])
    shape = shape_of(slab.vertices, slab.faces)
    scaffold = build_scaffold(shape.points, shape.normals, 128, 700)
    box, site = _allowed_box(scaffold, boxed), new_site(scaffold, 8)
    for cell in ([60, 70, 60], [61, 70, 60], [60, 100, 60]):  # the slab's top is at 70
        _answer(scaffold, box, site, blank_questions(1), 0, FREE, np.array(cell), SKIP_GATE, True)
    assert site.front.counts[FACES] == faces


def test_a_wish_to_spell_gives_up_a_gate_and_does_not_take_the_best_of_a_bad_list():
    shares = np.full((2, 2 * SHORTLIST + 4), 1e-9, np.float32)
    shares[:, 3], shares[:, SHORTLIST + 3], shares[:, FREE], shares[:, SKIP_GATE] = 0.1, 0.1, 0.7, 0.1
    bias = np.zeros((2, SHORTLIST + 4), np.float32)
    bias[:, FREE - SHORTLIST] = -np.inf
    merged = np.exp(_merge_choices(np.log(shares), bias, np.array([True, False])))
    np.testing.assert_allclose(merged[:, [3, SKIP_GATE - SHORTLIST]], [[0.2, 0.8], [0.2, 0.1]], atol=1e-5)


def test_a_decoder_that_only_spells_and_gives_up_still_ends(trained):
    stubborn, shape = copy.deepcopy(trained), built_in("table", 0)
    with torch.no_grad():
        stubborn.decoder.query.bias[-4:] += torch.tensor([40, 60, 0, 0])  # FREE, and SKIP_GATE where it may
        stubborn.decoder.coordinates.out[1][2].bias[5] += 100
    assert predictor(stubborn, max_faces=2000).generate(shape.points, shape.normals, None, 0).completed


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


def test_a_budget_holds_and_a_cut_off_result_says_so(trained):
    ball = trimesh.creation.icosphere(4)
    result = predictor(trained, faces=100).predict(ball.vertices, faces=ball.faces)
    assert 30 < len(result.faces) <= 100 and result.distance < 0.02
    cut = predictor(trained, max_faces=5).predict(ball.vertices, faces=ball.faces)
    assert not cut.completed and len(cut.warnings) == 2


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.eye(3), "at least 16"),
        (np.ones((99, 3)), "at least 16"),
        (np.arange(99.0)[:, None] * [1, 2, 3], "one line"),
        (np.ones((99, 2)), "shape"),
    ],
)
def test_clouds_with_no_surface_are_refused(trained, points, message):
    with pytest.raises(ModelError, match=message):
        predictor(trained).predict(points)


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
@pytest.mark.parametrize("decoder", ["face", "token"])
def test_cuda_agrees_with_the_cpu_and_generates(decoder):
    from common.loader import to_device

    config, shape = replace(SMALL, decoder=decoder), built_in("table", 0)
    model, batch = MeshModel(config, TOKENIZER), collate([make_example(shape, True, config, TOKENIZER)])
    expected = model(batch)["ce"].item()
    with torch.autocast("cuda", torch.bfloat16):
        assert model.cuda()(to_device(batch, torch.device("cuda")))["ce"].item() == pytest.approx(expected, rel=0.02)
    assert len(predictor(model, max_faces=20, candidates=3).predict(shape.points).raw.faces) <= 20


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
