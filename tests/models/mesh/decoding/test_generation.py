import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from mesh_examples import SMALL, TOKENIZER, built_in, cuda, shape_of
from solids import BALL, BOX, as_mesh, cloud

from tercet.common.errors import UserError
from tercet.datasets.scanner import scan_mesh
from tercet.models.geometry.closing.soundness import is_sound
from tercet.models.geometry.distances import distances_to
from tercet.models.geometry.triangles import face_normals, sample_surface
from tercet.models.mesh import (
    Mesh,
    MeshModel,
    MeshPredictor,
    PredictConfig,
    metrics,
    snap,
)
from tercet.models.mesh.decoding.generate_faces import _allowed_box, _carry_out, _merge_choices
from tercet.models.mesh.decoding.incremental import CompiledDecoder, IncrementalDecoder, incremental_decoder
from tercet.models.mesh.decoding.sampler import Sampler
from tercet.models.mesh.drawing import Prompt, draw
from tercet.models.mesh.examples import collate, make_example
from tercet.models.mesh.inputs import Cloud, seems_z_up
from tercet.models.mesh.networks.face_decoder import FaceDecoder
from tercet.models.mesh.networks.transformer import Transformer
from tercet.models.mesh.proposals.partial import new_partial_mesh
from tercet.models.mesh.proposals.shortlists import FREE, SHORTLIST, SKIP_GATE, Shortlists, blank_shortlists
from tercet.models.mesh.proposals.surface import analyse_surface
from tercet.models.mesh.proposals.targets import training_targets
from tercet.models.mesh.sequence.front import FACES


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
    """The decoder by itself, unless the settings say otherwise."""
    alone = {"candidates": 1, "max_faces": 400, "route": "decoder", "closed": False}
    return MeshPredictor(model, PredictConfig(**alone | settings), 4096, 16)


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
    steps = training_targets(
        snap(shape.vertices, shape.faces, bins), analyse_surface(shape.points, shape.normals, bins, 700)
    )[0]
    plain, compiled = IncrementalDecoder(decoder, condition, 8), incremental_decoder(decoder, condition, 8)
    plain.cache.weights = None
    assert isinstance(compiled, CompiledDecoder)
    for step in range(8):
        shortlists = Shortlists(*(array[5 * step : 5 * step + 5] for array in steps))
        spelled = (
            np.array([0, 2, 3]),
            np.array([FREE, *rng.integers(SHORTLIST, FREE, 2)]),
            rng.integers(bins, size=(3, 3)),
        )
        spelled[2][0] = shortlists.gate[0, 1]  # an echo
        results = [
            [stepper.choice_logits(shortlists), *(stepper.coordinate_logits(*spelled, axis) for axis in range(3))]
            for stepper in (compiled, plain)
        ]
        torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)


def test_sampling_follows_temperature_top_k_and_top_p():
    logits, rows = torch.tensor([0.5, 0.3, 0.15, 0.05, 0]).log().repeat(20000, 1), torch.arange(20000)

    def shares(temperature, **settings):
        return (
            torch.bincount(Sampler(torch.full((20000,), temperature), **settings)(logits, rows), minlength=5) / 20000
        ).tolist()

    assert shares(0.0) == [1, 0, 0, 0, 0] and shares(1.0) == pytest.approx([0.5, 0.3, 0.15, 0.05, 0], abs=0.015)
    assert shares(1.0, top_k=2) == pytest.approx([0.625, 0.375, 0, 0, 0], abs=0.015)
    assert shares(0.5, top_p=0.7) == pytest.approx([0.735, 0.265, 0, 0, 0], abs=0.015)


def continued(generator, shape, start):
    config = generator.config
    prompt = Prompt(Cloud(shape.points, shape.normals), None, start, 0, config.candidates, config.max_faces)
    with torch.inference_mode():
        return draw(generator.model, prompt, config, lambda: False)[0]


@pytest.mark.parametrize("settings", [{"decoder": "token"}, {"local": False}, {}])
def test_two_meshes_are_memorised_told_apart_and_continued(settings):
    shapes = [shape_of(m.vertices, m.faces) for m in (trimesh.creation.box([1, 2, 3]), trimesh.creation.cone(1, 2, 5))]
    generator = predictor(fit(replace(SMALL, **settings), [shapes], 200))
    for shape in shapes:
        truth = snap(shape.vertices, shape.faces, 128)
        first_face = Mesh(truth.vertices / 64 - 1, truth.faces[:1])
        for start in (None, first_face):
            result = continued(generator, shape, start)
            assert result.completed and all(
                np.array_equal(*pair) for pair in zip(snap(*result.raw, 128), truth, strict=True)
            )


@pytest.mark.parametrize("settings", [{"decoder": "token"}, {}, {"condition": "none"}])
def test_an_untrained_model_still_makes_valid_meshes_that_hold_their_start(settings):
    torch.manual_seed(0)
    model, shape = MeshModel(replace(SMALL, **settings), TOKENIZER), built_in("table", 0)
    start = Mesh(np.array([[0, 0, 0], [0.5, 0, 0], [0, 0.5, 0]]), np.array([[0, 1, 2]]))
    generator = predictor(model, guided=False, greedy=False, max_faces=30, clean=False, candidates=3)
    mesh = continued(generator, shape, start).mesh
    assert 1 <= len(mesh.faces) <= 31 and len(snap(*mesh, 128).faces) == len(mesh.faces)
    assert distances_to(mesh, np.array([[0.1, 0.1, 0]]))[0][0] < 1e-9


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
    result = predictor(trained, candidates=3, closed="auto").predict(*inputs, up="z")
    assert result.completed and not result.warnings and result.distance < 0.005
    assert metrics.compare(result.mesh, truth)["chamfer"] < 0.005 and len(result.faces) < 2 * len(truth.faces)
    assert (face_normals(result.mesh) * (result.vertices[result.faces[:, 0]] - offset)).sum() > 0


def test_a_mesh_ends_close_to_its_input_in_spite_of_mistakes(trained):
    # Parts that run into each other hide corners, so mistakes are certain here.
    for shape in (built_in(name, seed) for name in ("sofa", "bookshelf", "cabinet") for seed in (50, 51, 52)):
        result = predictor(trained, max_faces=2000).generate(shape.points, shape.normals, None, 0)
        assert result.completed and result.distance < 0.005


@pytest.mark.parametrize(("boxed", "faces"), [(True, 0), (False, 1)])
def test_only_the_box_stops_a_sliver_that_sticks_out_of_the_input(boxed, faces):
    slab = trimesh.creation.box([2, 0.2, 2])
    shape = shape_of(slab.vertices, slab.faces)
    surface = analyse_surface(shape.points, shape.normals, 128, 700)
    box, partial = _allowed_box(surface, boxed), new_partial_mesh(surface, 8)
    for cell in ([60, 70, 60], [61, 70, 60], [60, 100, 60]):  # the slab's top is at 70
        _carry_out(surface, box, partial, blank_shortlists(1), 0, FREE, np.array(cell), SKIP_GATE, True)
    assert partial.front.counts[FACES] == faces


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


def test_a_budget_holds_and_a_cut_off_result_says_so(trained):
    ball = trimesh.creation.icosphere(4)
    result = predictor(trained, faces=100).predict(ball.vertices, faces=ball.faces)
    assert 30 < len(result.faces) <= 100 and result.distance < 0.02
    cut = predictor(trained, max_faces=5).predict(ball.vertices, faces=ball.faces)
    assert not cut.completed and all(word in " ".join(cut.warnings) for word in ("cut off", "poorly"))
    assert ("is open" in " ".join(cut.warnings)) == (not trimesh.Trimesh(*cut.mesh).is_watertight)


def test_the_decoder_wins_a_clean_cloud_and_a_raw_scan_comes_back_whole(trained):
    shipped, shape = predictor(trained, route="auto", closed="auto", candidates=3), built_in("table", 3)
    truth, rng = Mesh(shape.vertices, shape.faces), np.random.default_rng(0)
    clean = shipped.predict(shape.points, shape.normals)
    assert clean.route == "decoder" and is_sound(clean.mesh) and metrics.outer_distances(clean.mesh, truth)[0] < 5e-4
    points = scan_mesh(*BALL, rng, 6000).points + [0, 0, 3]
    raw = shipped.predict(np.vstack([points, np.zeros((500, 3))]))
    assert raw.closed and is_sound(raw.mesh) and 520 <= raw.dropped <= 535
    assert trimesh.Trimesh(*raw.mesh).volume == pytest.approx(4 / 3 * np.pi * 0.9**3, rel=0.03)
    assert raw.warnings == [f"{raw.dropped} stray points or rows of zeros were left out"]


@pytest.mark.parametrize("condition", ["point", "none"])
def test_even_an_untrained_decoder_gives_a_sound_mesh_unless_it_is_to_be_untouched(condition):
    torch.manual_seed(0)
    model = MeshModel(replace(SMALL, condition=condition), TOKENIZER)
    given, wild = cloud(BOX) if condition == "point" else (), {"guided": False, "max_faces": 12}
    result = predictor(model, closed=True, faces=60, **wild).predict(*given)
    assert is_sound(result.mesh) and len(result.faces) <= 60 and not is_sound(result.raw)
    untouched = predictor(model, clean=False, closed="auto", route="auto", **wild).predict(*given)
    assert all(np.array_equal(*pair) for pair in zip(untouched.mesh, untouched.raw, strict=True))
    assert not untouched.closed and "predict.clean=false leaves it so" in " ".join(untouched.warnings)


def test_only_a_shape_with_a_clear_foot_along_z_is_doubted():
    cone = cloud(as_mesh(trimesh.creation.cone(1, 2)))[0]  # it stands on z
    assert seems_z_up(cone, "y") and seems_z_up(cone + 5, "y") and not seems_z_up(cone, "z")
    assert not seems_z_up(cone + [0, 1, 0], "y") and not seems_z_up(cloud(BALL)[0], "y")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"clean": False, "closed": True}, "untouched"),
        ({"quads": True, "format": "stl"}, "holds no quads"),
        ({"closed": True, "faces": 3}, "at least 4"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        PredictConfig(**settings)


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
    with pytest.raises(UserError, match=message):
        predictor(trained).predict(points)


@cuda
@pytest.mark.parametrize("decoder", ["face", "token"])
def test_cuda_agrees_with_the_cpu_and_generates(decoder):
    from tercet.common.loader import to_device

    config, shape = replace(SMALL, decoder=decoder), built_in("table", 0)
    model, batch = MeshModel(config, TOKENIZER), collate([make_example(shape, True, config, TOKENIZER)])
    expected = model(batch)["ce"].item()
    with torch.autocast("cuda", torch.bfloat16):
        assert model.cuda()(to_device(batch, torch.device("cuda")))["ce"].item() == pytest.approx(expected, rel=0.02)
    assert len(predictor(model, max_faces=20, candidates=3).predict(shape.points).raw.faces) <= 20
