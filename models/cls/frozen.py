"""A tuned run saves only what it tuned. The rest is one file beside it, identified by its hash."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from tercet.common.errors import UserError

FROZEN_FILE = "frozen.safetensors"


def hash_tensors(tensors: dict[str, Tensor]) -> str:
    state = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        state.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        state.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return state.hexdigest()


def frozen_tensors(folder: Path, metadata: dict[str, Any]) -> dict[str, Tensor]:
    """What a weights file in `folder` with this metadata leaves out. Nothing, if it is whole."""
    if "frozen_hash" not in metadata:
        return {}
    path = Path(folder) / FROZEN_FILE
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError):
        raise UserError(
            f"{path}: is missing or damaged, and the tuned weights are of no use without it; copy the whole run folder"
        ) from None
    if hash_tensors(tensors) != metadata["frozen_hash"]:
        raise UserError(f"{path}: is not the file that these prompts were tuned on; copy the whole run folder again")
    return tensors
