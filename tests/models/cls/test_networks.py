import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tercet.common.errors import UserError
from tercet.models.cls.backbone import Backbone
from tercet.models.cls.classifier import Classifier
from tercet.models.cls.config import EncoderConfig, ModelConfig, PromptConfig, TextConfig
from tercet.models.cls.encoders import build_encoder
from tercet.models.cls.encoders.base import BallPool
from tercet.models.cls.losses import contrastive_loss
from tercet.models.cls.metrics import Outcome, confusion_matrix, score, shape_iou
from tercet.models.cls.parts import PartSegmenter
from tercet.models.cls.prepare import Preparer
from tercet.models.geometry.sampling import ball_neighbours, gather

ENCODERS = ["pointnext", "pointbert", "pointnet2_ssg", "pointnet2_msg", "pointmlp"]
NAMES = ["chair", "night_stand", "lamp"]


def backbone(name="pointnext", **changes):
    torch.manual_seed(0)
    encoder = EncoderConfig(name, 8, 2, groups=16, neighbours=4, radius=0.4, stages=2, patch_width=8, normals=True)
    return Backbone(ModelConfig(encoder, TextConfig(width=16, merges=8), points=32, embedding=8, **changes))


def batch():
    return {"cloud": torch.rand(4, 32, 6) - 0.5, "label": torch.tensor([0, 1, 2, 0])}


@pytest.mark.parametrize("widths", [[6], [6, 5]])
def test_ball_pool_equals_an_mlp_on_every_neighbour(widths):
    pool, positions, features = BallPool(4, widths, 0.5, 5).eval(), torch.rand(2, 30, 3), torch.randn(2, 30, 4)
    centres = positions[:, :7]
    index = ball_neighbours(positions, centres, 0.5, 5)
    grouped = torch.cat([gather(features, index), (gather(positions, index) - centres[:, :, None]) / 0.5], -1)
    expected = pool.rest(pool.norm(pool.first(grouped)).relu()).relu().amax(2)
    torch.testing.assert_close(pool(positions, features, centres), expected)


@pytest.mark.parametrize("name", ENCODERS)
def test_encoders_ignore_the_sign_of_normals_and_checkpointing_changes_nothing(name):
    encoder, clouds = backbone(name).encoder, batch()["cloud"]
    gradients = []
    for encoder.checkpointing in (False, True):
        gradients.append(torch.autograd.grad(encoder(clouds).square().sum(), list(encoder.parameters())))
    torch.testing.assert_close(*gradients)
    flipped = clouds * torch.tensor([1, 1, 1, -1, -1, -1])
    torch.testing.assert_close(encoder.eval()(clouds)[:1], encoder(flipped[:1]), atol=1e-4, rtol=1e-4)
    assert [features.shape[-1] for _, features in encoder.levels(clouds)] == encoder.level_widths


def test_pointbert_has_its_published_size():
    with torch.device("meta"):
        encoder = build_encoder(EncoderConfig("pointbert", 384, 12, 512, 32))
    count = lambda modules: sum(p.numel() for module in modules for p in module.parameters())  # noqa: E731
    assert round(count([encoder]) / 1e6, 1) == 21.9 and round(count(encoder.adapter("block")) / 1e6, 1) == 1.8


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize(
    ("mode", "adapter"),
    [("prompt", "none"), ("prompt", "ffn"), ("prompt", "block"), ("linear", "none"), ("full", "none")],
)
def test_a_step_changes_exactly_what_is_saved(name, mode, adapter):
    model = Classifier(backbone(name), NAMES, mode, PromptConfig(2, adapter=adapter)).train()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.1)
    model(batch())["loss"].backward()
    optimizer.step()
    changed = {key for key, value in model.state_dict().items() if not torch.equal(value, before[key])}
    assert changed and changed <= model.tuned_names()
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)
    assert any(key.startswith("backbone.encoder") for key in changed) == (mode == "full" or adapter != "none")
    assert not any("tower" in key for key in model.tuned_names())


@pytest.mark.parametrize("adapter", ["none", "block"])
def test_cached_features_give_the_same_loss(adapter):
    model, clouds = Classifier(backbone("pointbert"), NAMES, "prompt", PromptConfig(adapter=adapter)).train(), batch()
    cached = {"features": model.frozen_features(clouds["cloud"]), "label": clouds["label"]}
    assert model(cached)["loss"] == model(clouds)["loss"]


@pytest.mark.parametrize("name", ENCODERS)
def test_parts_stay_within_their_category(name):
    model = PartSegmenter(
        backbone(name), ["a x", "a y", "b x", "b y", "b z"], [0, 0, 1, 1, 1], "prompt", PromptConfig()
    )
    logits = model.within(model.part_logits(batch()["cloud"], model.text_embeddings()), torch.tensor([0, 1, 1, 0]))
    assert (logits.argmax(-1) >= 2).tolist() == [[flag] * 32 for flag in (False, True, True, False)]


def test_logits_are_scaled_cosines_and_the_scale_is_clamped():
    model, points, texts = backbone(), torch.tensor([[3.0, 4]]), torch.tensor([[2.0, 0], [0, -5]])
    for log_scale, scale in ((math.log(10), 10), (9, 100), (-1, 1)):
        model.log_scale.data.fill_(log_scale)
        assert model.logits(points, texts)[0].tolist() == pytest.approx([0.6 * scale, -0.8 * scale], rel=1e-4)
    model.config.normalize = False
    assert model.logits(points, texts)[0].tolist() == pytest.approx([3, -4])


def test_eight_votes_do_not_notice_a_turn_or_a_mirror():
    model, clouds = Classifier(backbone(), NAMES, "zero_shot").eval(), batch()["cloud"]
    texts, swapped = model.text_embeddings(), clouds[..., [2, 1, 0, 5, 4, 3]]
    torch.testing.assert_close(model.probabilities(clouds, texts, 8), model.probabilities(swapped, texts, 8))
    assert not torch.allclose(model.probabilities(clouds, texts), model.probabilities(swapped, texts))


def test_contrastive_loss_is_clips_and_shares_equal_captions():
    points, texts, dot = torch.randn(4, 3), torch.randn(4, 3), lambda a, b: a @ b.T
    scores, own = points @ texts.T, torch.arange(4)
    expected = (F.cross_entropy(scores, own) + F.cross_entropy(scores.T, own)) / 2
    torch.testing.assert_close(contrastive_loss(points, texts, own, dot), expected)
    halves = torch.tensor([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]])
    expected = (F.cross_entropy(scores[:3, :3], halves) + F.cross_entropy(scores[:3, :3].T, halves)) / 2
    torch.testing.assert_close(contrastive_loss(points, texts, torch.tensor([7, 7, 2, -1]), dot), expected * 3 / 4)


def test_scores_by_hand():
    pairs = [(0, 0), (0, 0), (0, 1), (1, 2)]
    scores = score(
        [Outcome(i, truth, np.int64(guess), 0, 1) for i, (truth, guess) in enumerate(pairs)], ["a", "b", "c"]
    )
    assert (scores["accuracy"], scores["per_class"], scores["majority_accuracy"]) == (0.5, {"a": 2 / 3, "b": 0}, 0.75)
    assert (scores["mean_class_accuracy"], scores["confusion"]) == (1 / 3, [[2, 1, 0], [0, 0, 1], [0, 0, 0]])

    matrix = confusion_matrix(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]), 3)
    assert shape_iou(matrix) == pytest.approx((1 / 2 + 2 / 3 + 1) / 3)  # the absent part counts 1
    scores = score(
        [Outcome(0, label, np.zeros(4), iou, 1, matrix) for label, iou in ((0, 1), (0, 0.5), (1, 0))], ["a", "b"]
    )
    assert (scores["instance_miou"], scores["class_miou"]) == (0.5, 0.375)


@pytest.mark.parametrize("count", [5, 32, 1000])
def test_any_cloud_is_prepared_alike_wherever_it_stands(count):
    prepare, plane = Preparer(backbone().config), np.random.default_rng(0).random((count, 3)) * [3, 0, 1]
    rows, index = prepare(plane)
    assert len(rows) == min(max(count, 32), 128) and len(set(index)) == min(count, 128)
    np.testing.assert_allclose(prepare(plane * 1000 + 5e6)[0][:, :3], rows[:, :3], atol=1e-6)
    np.testing.assert_allclose(np.abs(rows[:, 4]), 1, atol=1e-5)  # the estimated normal of a level plane
    with pytest.raises(UserError, match="one line"):
        prepare(plane[:, :1] * [1, 2, 3])
