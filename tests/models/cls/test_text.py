"""Tokenizer, towers, prompts, and ULIP's checkpoints. transformers' CLIP is the independent truth."""

import pytest
import torch
from tiny_models import hub_models, ulip_file, write_vocabulary  # noqa: F401

from tercet.common.errors import UserError
from tercet.models.cls.backbone import Backbone
from tercet.models.cls.classifier import Classifier
from tercet.models.cls.config import EncoderConfig, ModelConfig, PromptConfig, TextConfig
from tercet.models.cls.hub import HubTower
from tercet.models.cls.tokenizer import Tokenizer, learn_merges, read_merges
from tercet.models.cls.ulip import from_ulip

NAMES = ["chair", "night_stand", "é"]


@pytest.fixture
def config(tmp_path):
    text = TextConfig(width=16, depth=2, merges=5, vocabulary=write_vocabulary(tmp_path))
    return ModelConfig(EncoderConfig("pointbert", 8, 2, 8, 4, patch_width=6), text, points=32, embedding=4)


def load(config, file):
    backbone = Backbone(config)
    backbone.load_state_dict({k.removeprefix("backbone."): v for k, v in from_ulip(file, config, "u.pt").items()})
    return backbone


def test_ids_are_clips(config):
    tokenizer = Tokenizer(read_merges(config.text.vocabulary, 5))
    assert tokenizer.encode("A  CHAIR. é") == [320, 515, 269, 516]  # CLIP's own: a</w> is 320, .</w> is 269
    assert tokenizer.encode("chairs") == [514, ord("r") - 33, 256 + ord("s") - 33]
    with pytest.raises(UserError, match="has 5 merges"):
        read_merges(config.text.vocabulary, 48894)


def test_learned_merges_make_known_words_one_token_and_spell_the_rest():
    tokenizer = Tokenizer(learn_merges(["a tall lamp", "a small table"], 100))
    assert [tokenizer.piece(token) for token in tokenizer.encode("small tall lamp")] == ["small", "tall", "lamp"]
    assert b"".join(tokenizer.pieces[token] for token in tokenizer.encode("stall 椅子")).decode() == "stall 椅子 "


def test_a_ulip_file_loads_whole_and_its_text_tower_is_clips(config):
    transformers, file = pytest.importorskip("transformers"), ulip_file()
    backbone = load(config, file)
    assert torch.equal(
        backbone.encoder.patches.second[0].running_var, file["point_encoder.encoder.second_conv.1.running_var"]
    )
    sizes = {"hidden_size": 16, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    clip = transformers.CLIPTextModel(
        transformers.CLIPTextConfig(vocab_size=519, bos_token_id=517, eos_token_id=518, **sizes)
    )
    renamed = {"embeddings.position_embedding.weight": "positional_embedding", "embeddings.": "", "text_model.": ""}
    renamed |= {"encoder.layers": "transformer.resblocks", "final_layer_norm": "ln_final", "layer_norm": "ln_"}
    renamed |= {"self_attn": "attn", "fc1": "c_fc", "fc2": "c_proj"}
    for name, tensor in clip.state_dict().items():
        for old, new in renamed.items():
            name = name.replace(old, new)
        stem, _, rest = name.partition("attn.")
        third = "qkv".find(rest[:1] or "-")
        tensor.copy_(file[name] if third < 0 else file[f"{stem}attn.in_proj_{rest[7:]}"].chunk(3)[third])
    rows = [[517, *backbone.text.tokenize(backbone.sentence(name)), 518] for name in NAMES]
    pooled = clip.eval()(torch.tensor([row + [0] * (77 - len(row)) for row in rows])).pooler_output
    torch.testing.assert_close(backbone.embed_names(NAMES), pooled @ file["text_projection"])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"point_encoder.encoder.first_conv.0.weight": torch.zeros(128, 6, 1)}, "2024 ULIP-2"),
        ({"point_encoder.encoder.first_conv.0.weight": None}, "another encoder"),
        ({"point_encoder.blocks.blocks.2.norm1.bias": torch.zeros(8)}, "3 PointBERT blocks.*cls/ulip"),
        ({"learnable_tokens": torch.zeros(32, 512)}, "PPT's own code"),
    ],
)
def test_the_wrong_variant_is_named(config, changes, cause):
    with pytest.raises(UserError, match=cause):
        load(config, {name: value for name, value in (ulip_file() | changes).items() if value is not None})


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("position", ["front", "middle", "end"])
def test_the_cut_tower_equals_the_one_on_all_77_positions(config, position, per_class):
    model = Classifier(load(config, ulip_file()), NAMES, "prompt", PromptConfig(6, position, per_class=per_class))
    results = []
    for model.backbone.text.cut in (True, False):
        texts = model.text_embeddings()
        results.append((texts, torch.autograd.grad(texts.square().sum(), model.prompts.context)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    ("position", "sentence"), [("front", "{} a b c d."), ("middle", "a b {} c d."), ("end", "a b c d {}.")]
)
def test_a_prompt_started_from_words_is_that_sentence(config, position, sentence):
    backbone = load(config, ulip_file())
    model = Classifier(backbone, NAMES, "prompt", PromptConfig(position=position, init="a b c d", per_class=True))
    expected = backbone.text.embed([sentence.format(name) for name in ("chair", "night stand", "é", "new")])
    torch.testing.assert_close(model.text_embeddings([*NAMES, "new"]), expected)
    assert [row[0][0] for row in model.prompts.nearest_words(backbone.text)] == ["a", "b", "c", "d"]
    with pytest.raises(UserError, match="lower prompt.tokens"):
        model.text_embeddings(["x " * 80])


def test_a_hub_tower_takes_context_in_place_of_words(hub_models):  # noqa: F811
    transformers = pytest.importorskip("transformers")
    for folder in hub_models.values():
        tower, tokenizer = HubTower(TextConfig(folder)), transformers.AutoTokenizer.from_pretrained(folder)
        texts = ["a b chair", "a b c lamp table"]
        if tower.is_siglip:
            ids = tokenizer(texts, padding="max_length", max_length=16, return_tensors="pt")["input_ids"]
            expected = transformers.SiglipModel.from_pretrained(folder).text_model(ids).pooler_output
        else:
            model = transformers.AutoModel.from_pretrained(folder)
            expected = torch.cat([model(**tokenizer(text, return_tensors="pt"))[0].mean(1) for text in texts])
        context = tower.vectors(tower.tokenize("a b")).clone().requires_grad_()
        embedded = tower([[-1, -2, *tower.tokenize(text[4:])] for text in texts], context)
        torch.testing.assert_close(embedded, expected, atol=1e-4, rtol=1e-4)
        assert torch.autograd.grad(embedded.square().sum(), context)[0].abs().sum() > 0
    with pytest.raises(UserError, match="cannot be loaded"):
        HubTower(TextConfig(folder + "/missing"))
