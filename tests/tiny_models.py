"""Hugging Face models and a ULIP checkpoint of a few kilobytes, so that tests need no download."""

import gzip

import pytest
import torch

MERGES = ["c h", "a i", "ch ai", "chai r</w>", "Ã ©</w>"]
WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] a b c . chair lamp table mug tree"


@pytest.fixture(scope="session")
def hub_models(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {**sizes, "vocab_size": len(WORDS.split()), "max_position_embeddings": 16}
    vision = {**sizes, "image_size": 32, "patch_size": 16}
    marks = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    torch.manual_seed(0)
    models = {
        "bert": transformers.BertModel(transformers.BertConfig(**text)),
        "siglip": transformers.SiglipModel(transformers.SiglipConfig(text_config=text | marks, vision_config=vision)),
    }
    # A random tower may all but miss colour. This one sees each patch's mean of red - green, green - blue and so on.
    opposed = torch.tensor(
        [[1.0, -1, 0], [0, 1, -1], [-1, 0, 1], [-1, 1, 0], [0, -1, 1], [1, 0, -1], [0, 0, 0], [0, 0, 0]]
    )
    models["siglip"].vision_model.embeddings.patch_embedding.weight.data[:] = opposed[..., None, None] / 16
    folders = {}
    for name, model in models.items():
        folder = tmp_path_factory.mktemp(name)
        (folder / "vocab.txt").write_text("\n".join(WORDS.split()))
        transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
        model.save_pretrained(folder)
        folders[name] = str(folder)
    return folders


def write_vocabulary(folder):
    (folder / "bpe.txt.gz").write_bytes(gzip.compress("\n".join(["#version: 0.2", *MERGES]).encode()))
    return str(folder / "bpe.txt.gz")


def ulip_file():
    """The names and shapes of a ULIP checkpoint, at a small size."""
    shapes = {"pc_projection": (16, 4), "text_projection": (16, 4), "logit_scale": (), "visual.norm.weight": (3,)}
    shapes |= {"token_embedding.weight": (519, 16), "positional_embedding": (77, 16)}
    layers = {"ln_final": (16,)}
    point = {"reduce_dim": (8, 6), "pos_embed.0": (128, 3), "pos_embed.2": (8, 128), "norm": (8,)}
    for name, sizes in (("first_conv", (3, 3, 6)), ("second_conv", (12, 12, 6))):
        point |= {f"encoder.{name}.0": (sizes[1], sizes[0], 1), f"encoder.{name}.1": (sizes[1],)}
        point[f"encoder.{name}.3"] = (sizes[2], sizes[1], 1)
        for statistic, shape in (
            ("running_mean", sizes[1:2]),
            ("running_var", sizes[1:2]),
            ("num_batches_tracked", ()),
        ):
            shapes[f"point_encoder.encoder.{name}.1.{statistic}"] = shape
    for i in range(2):
        block = {"norm1": (8,), "norm2": (8,), "attn.proj": (8, 8), "mlp.fc1": (32, 8), "mlp.fc2": (8, 32)}
        point |= {f"blocks.blocks.{i}.{name}": shape for name, shape in block.items()}
        block = {"ln_1": (16,), "ln_2": (16,), "attn.out_proj": (16, 16), "mlp.c_fc": (64, 16), "mlp.c_proj": (16, 64)}
        layers |= {f"transformer.resblocks.{i}.{name}": shape for name, shape in block.items()}
        shapes[f"point_encoder.blocks.blocks.{i}.attn.qkv.weight"] = (24, 8)
        shapes[f"transformer.resblocks.{i}.attn.in_proj_weight"] = (48, 16)
        shapes[f"transformer.resblocks.{i}.attn.in_proj_bias"] = (48,)
    for name, shape in (layers | {f"point_encoder.{name}": shape for name, shape in point.items()}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    shapes |= {"point_encoder.cls_token": (1, 1, 8), "point_encoder.cls_pos": (1, 1, 8)}
    torch.manual_seed(0)
    return {name: torch.rand(shape) - 0.5 * ("running_var" not in name) for name, shape in shapes.items()}
