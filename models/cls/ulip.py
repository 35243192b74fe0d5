"""ULIP's PointBERT checkpoints, translated to the names used here."""

import re
from typing import Any

import torch
from torch import Tensor

from tercet.common.errors import UserError

from .config import ModelConfig
from .tokenizer import read_merges

_RENAMED = [
    (r"point_encoder\.encoder\.first_conv\.", "encoder.patches.first."),
    (r"point_encoder\.encoder\.second_conv\.0\.", "encoder.patches.join."),
    (r"point_encoder\.encoder\.second_conv\.1\.", "encoder.patches.second.0."),
    (r"point_encoder\.encoder\.second_conv\.3\.", "encoder.patches.second.2."),
    (r"point_encoder\.reduce_dim\.", "encoder.reduce."),
    (r"point_encoder\.pos_embed\.", "encoder.position."),
    (r"point_encoder\.blocks\.blocks\.(\d+)\.(attn\.)?", r"encoder.blocks.\1."),
    (r"point_encoder\.", "encoder."),
    (r"pc_projection", "projection.weight"),
    (r"text_projection", "tower.projection.weight"),
    (r"logit_scale", "log_scale"),
    (r"token_embedding\.", "tower.tokens."),
    (r"positional_embedding", "tower.positions"),
    (r"ln_final\.", "tower.norm."),
    (r"transformer\.resblocks\.", "tower.blocks."),
]
_IN_BLOCKS = {"attn.in_proj_": "qkv.", "attn.out_proj": "proj", "ln_1": "norm1", "ln_2": "norm2"}
_IN_BLOCKS |= {"c_fc": "0", "c_proj": "2", "fc1": "0", "fc2": "2"}
_UNUSED = ("visual.", "image_projection", "image_mlp.")
DRAWS_BEFORE_THE_TABLE = 59_623_552  # random numbers that PPT uses up on its PointBERT and its text transformer


def from_ulip(tensors: dict[str, Tensor], config: ModelConfig, path: object) -> dict[str, Tensor]:
    """The whole state of a Backbone, under `backbone.`. A file that is not ULIP's comes back as it is."""
    if "learnable_tokens" in tensors:
        raise UserError(
            f"{path}: holds only the prompts that PPT's own code tuned; give ULIP's checkpoint as --weights, "
            f"and prompt.ppt_file={path}"
        )
    if not any(name.startswith("point_encoder.") for name in tensors) or "pc_projection" not in tensors:
        return tensors
    _check_variant(tensors, config, path)
    merges = read_merges(str(config.text.vocabulary), config.text.merges)
    return translate(tensors) | {"backbone.tower.merges": torch.tensor(merges, dtype=torch.int32).view(-1, 2)}


def translate(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    translated = {}
    for name, tensor in tensors.items():
        if name.startswith(_UNUSED):
            continue
        if name.endswith("_projection"):  # stored to multiply from the right
            tensor = tensor.T
        elif "_conv." in name and tensor.ndim == 3:
            tensor = tensor[..., 0]
        for pattern, replacement in _RENAMED:
            if re.match(pattern, name):
                name = re.sub(pattern, replacement, name, count=1)
                break
        for old, new in _IN_BLOCKS.items():
            name = name.replace(old, new)
        translated[f"backbone.{name}"] = tensor.reshape(1) if name == "log_scale" else tensor
    return translated


def from_ppt(saved: Any, config: ModelConfig, path: object) -> tuple[dict[str, Tensor], list[str], str]:
    """What PPT's checkpoint_best.pt changes in ULIP's model, its class names, and where the names stand.

    PPT embeds the names before ULIP's weights load, so its prompts belong to a table of noise that it does not save.
    That table follows from its seed. BatchNorm's statistics, which it does not save either, stay ULIP's.
    """
    try:
        context = saved["state_dict"]["learnable_tokens"]
        args = saved["args"]
        seed = int(args.seed)
        position = str(args.class_name_position)
        names = [name.replace(" ", "_") for name in args.classnames]  # as the benchmarks spell them
    except (LookupError, TypeError, AttributeError):
        raise UserError(f"{path}: is not a checkpoint of PPT's main_cls.py or main_fewshot.py") from None
    generator = torch.Generator().manual_seed(seed)
    torch.empty(DRAWS_BEFORE_THE_TABLE, dtype=torch.uint8).random_(generator=generator)
    table = torch.randn(config.text.merges + 514, config.text.width, generator=generator)
    block = f"point_encoder.blocks.blocks.{config.encoder.depth - 1}."
    tensors = translate({block + name: tensor for name, tensor in (saved.get("last_block") or {}).items()})
    return tensors | {"backbone.tower.tokens.weight": table, "prompts.context": context}, names, position


def _check_variant(tensors: dict[str, Tensor], config: ModelConfig, path: object) -> None:
    remedy = "use ULIP's PointBERT checkpoint, or the 2023 ULIP-2 one (8k points, xyz, SLIP text tower)"
    first = tensors.get("point_encoder.encoder.first_conv.0.weight")
    if first is None:
        raise UserError(f"{path}: is a ULIP checkpoint of another encoder than PointBERT; {remedy}")
    if first.shape[1] == 6 or tensors["pc_projection"].shape[1] == 1280:
        raise UserError(
            f"{path}: is the 2024 ULIP-2 (10k coloured points, aligned to OpenCLIP ViT-bigG), which PPT does not use; "
            + remedy
        )
    if "token_embedding.weight" not in tensors:
        raise UserError(f"{path}: holds ULIP's point encoder but no text tower; {remedy}")
    depth = len({name.split(".")[3] for name in tensors if name.startswith("point_encoder.blocks.blocks.")})
    if (config.encoder.name, config.encoder.depth, config.text.name) != ("pointbert", depth, "own"):
        raise UserError(
            f"{path}: is a ULIP checkpoint with {depth} PointBERT blocks, but the config describes another model; "
            "use --config cls/ulip, or a config based on it"
        )
    if config.text.vocabulary is None:
        raise UserError(
            f"{path}: ULIP's checkpoints lack their vocabulary; "
            "set model.text.vocabulary to bpe_simple_vocab_16e6.txt.gz from ULIP's or CLIP's repository"
        )
