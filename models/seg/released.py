"""SSTNet's own checkpoints, in our names and weight layout. They fit the model of `seg/scannet`."""

import re

import torch
from torch import Tensor

from .network import SCORES

_RENAMES = [  # applied in turn
    (r"^input_conv\.0", "stem"),
    (r"^output_layer\.0", "norm"),
    (r"^linear\.3", "class_head.2"),
    (r"^linear\.", "class_head."),
    (r"^offset\.", "vote_head."),
    (r"^offset_linear", "vote_head.2"),
    (r"^superpoint_linear", "superpoint_layers"),
    (r"^fusion_linear", "splitter.layers"),
    (r"\.(\d)\.(FC|norm)\.", lambda match: f".{2 * int(match[1]) + (match[2] == 'norm')}."),
    (r"^refine_gcn\.gc(\d)", lambda match: f"refiner.layers.{int(match[1]) - 1}"),
    (r"^score_outputlayer\.0", "scorer.norm"),
    (r"^score_", "scorer."),
    (r"\.u(?=\.)", ".inner"),
    (r"\.blocks\.block", ".encoder."),
    (r"\.blocks_tail\.block", ".decoder."),
    (r"conv_branch\.(\d)", lambda match: {"0": "norm1", "2": "conv1", "3": "norm2", "5": "conv2"}.get(match[1], "?")),
    (r"i_branch\.0", "shortcut"),
    (r"\.conv\.0", ".down_norm"),
    (r"\.conv\.2", ".down"),
    (r"\.deconv\.0", ".up_norm"),
    (r"\.deconv\.2", ".up"),
]


def is_released(tensors: dict[str, Tensor]) -> bool:
    return "input_conv.0.weight" in tensors and any(name.startswith("fusion_linear.") for name in tensors)


def translate_released(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Every tensor but BatchNorm's step counters. The stem's shape tells which spconv wrote the file."""
    stem = tensors["input_conv.0.weight"].shape
    axes = (0, 1, 2, 3, 4)  # from 2.2 on it is ours
    if stem[0] == 3:  # 1.x has [k, k, k, in, out], and 2.1 [k, k, k, out, in]
        axes = (4, 0, 1, 2, 3) if stem[3] < stem[4] else (3, 0, 1, 2, 4)
    translated = {"stage": torch.tensor(SCORES)}
    for name, tensor in tensors.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
        if ".shortcut." in name:  # whatever its shape says, spconv reads a 1x1x1 kernel's memory as [in, out]
            tensor = tensor.reshape(max(tensor.shape), -1).T
        elif tensor.ndim == 5:
            tensor = tensor.permute(axes)
        elif name.startswith("refiner.") and tensor.ndim == 2:
            tensor = tensor.T
        if not name.endswith("num_batches_tracked"):
            translated[name] = tensor.contiguous()
    return translated
