"""The text and image towers that come from Hugging Face."""

import copy
import functools
import hashlib
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tercet.common.errors import UserError
from tercet.models.hub import load_frozen, load_pretrained

from .config import TextConfig
from .frozen import hash_tensors
from .text import TextTower, insert_context, pad


@functools.cache
def _load(name: str, part: str) -> tuple[Any, Any]:
    """The text or vision model on the CPU and, for text, its tokenizer. They are shared, and must not be changed."""
    kind = load_pretrained(name, "AutoConfig").model_type
    is_siglip = kind.startswith("siglip")
    if part == "vision" and not is_siglip:
        raise UserError(f"{name}: is a {kind} model, and rendered views need SigLIP")
    model = load_frozen(name, f"Siglip{part.title()}Model" if is_siglip else "AutoModel")
    if (hasattr(model, "text_model") and hasattr(model, "vision_model")) or model.config.is_encoder_decoder:
        raise UserError(f"{name}: a {kind} model is not supported as a text tower; use SigLIP or a BERT-like encoder")
    return model, load_pretrained(name, "AutoTokenizer") if part == "text" else None


@functools.cache
def _on_device(name: str, part: str, device: torch.device) -> Any:
    """A GPU gets a copy. Moved in place, the model would be lost to loader processes, which cannot use CUDA."""
    model = _load(name, part)[0]
    return model if device.type == "cpu" else copy.deepcopy(model).to(device)


@functools.cache
def _hash(name: str) -> str:
    # Values only, in no order: transformers renames tensors over time, and fills a missing pooler with noise.
    used = [value for key, value in _load(name, "text")[0].named_parameters() if "pooler" not in key]
    return hashlib.sha256("".join(sorted(hash_tensors({"": value}) for value in used)).encode()).hexdigest()


class HubTower(TextTower):
    """SigLIP's text model, or a BERT-like sentence encoder with mean pooling.

    The model is kept out of the module tree: it is never trained, sharded or saved, only named.
    """

    def __init__(self, config: TextConfig) -> None:
        super().__init__()
        self.name = config.name
        model, tokenizer = self.loaded
        self.is_siglip = model.config.model_type.startswith("siglip")
        self.length = min(config.positions, model.config.max_position_embeddings)
        self.width = model.config.projection_size if self.is_siglip else model.config.hidden_size
        marked = tokenizer("a")["input_ids"]
        bare = self.tokenize("a")
        at = marked.index(bare[0])
        self.start = marked[:at]
        self.end = marked[at + len(bare) :]
        self.room = self.length - len(self.start) - len(self.end)
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # follows .to(device)

    @property
    def loaded(self) -> tuple[Any, Any]:
        return _load(self.name, "text")

    @property
    def model(self) -> Any:
        return _on_device(self.name, "text", self.get_buffer("anchor").device)

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "hash": _hash(self.name)}

    def tokenize(self, text: str) -> list[int]:
        return self.loaded[1](text, add_special_tokens=False)["input_ids"]

    def vocabulary(self) -> tuple[list[str], Tensor]:
        table = self.model.get_input_embeddings().weight[: len(self.loaded[1])]
        tokens = self.loaded[1].convert_ids_to_tokens(list(range(len(table))))
        return [token.lstrip("\u2581").removeprefix("##") for token in tokens], table

    def vectors(self, ids: list[int]) -> Tensor:
        return self.model.get_input_embeddings().weight[ids]

    def forward(self, rows: list[list[int]], context: Tensor | None = None) -> Tensor:
        model = self.model
        rows = [self.start + row + self.end for row in rows]
        length = self.length if self.is_siglip else max(map(len, rows))  # SigLIP attends to its padding
        ids, lengths = pad(rows, length, self.loaded[1].pad_token_id or 0, model.device)
        # Not every model takes `inputs_embeds`, but each has one table whose output can be replaced.
        table = model.get_input_embeddings()
        with table.register_forward_hook(lambda _, __, vectors: insert_context(vectors, ids, context)):
            if self.is_siglip:
                return model(input_ids=ids.clamp(min=0)).pooler_output
            mask = torch.arange(length, device=ids.device) < lengths[:, None]
            states = model(input_ids=ids.clamp(min=0), attention_mask=_attention_mask(model, mask)).last_hidden_state
        return (states * mask[..., None]).sum(1) / lengths[:, None]


def _attention_mask(model: Any, seen: Tensor) -> Tensor:
    """transformers looks into a plain mask, which makes a GPU wait. From version 5, its BERT takes a finished one."""
    import transformers

    if seen.is_cuda and model.config.model_type == "bert" and not transformers.__version__.startswith("4."):
        return seen.float().log()[:, None, None].repeat(1, 1, seen.shape[1], 1)
    return seen.long()


class ImageTower:
    """SigLIP's embeddings of rendered views. With `quick`, a CPU that has bfloat16 uses it."""

    def __init__(self, name: str, quick: bool = False) -> None:
        self.name = name
        self.width = _load(name, "vision")[0].config.hidden_size
        self.quick = quick and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """RGBA uint8 [..., S, S, 4], laid on white, to unit vectors [..., width]."""
        on_cpu = images.device.type == "cpu"
        model = _in_bfloat16(self.name) if self.quick and on_cpu else _on_device(self.name, "vision", images.device)
        rgba = images.flatten(0, -4).permute(0, 3, 1, 2) / 255
        pixels = 2 * (rgba[:, :3] * rgba[:, 3:] + 1 - rgba[:, 3:]) - 1
        pooled = model(pixel_values=pixels.to(model.dtype), interpolate_pos_encoding=True).pooler_output
        return F.normalize(pooled.float(), dim=-1).unflatten(0, images.shape[:-3])


@functools.cache
def _in_bfloat16(name: str) -> Any:
    model = copy.deepcopy(_load(name, "vision")[0]).bfloat16()
    # torch copies a frozen matrix once for each token of a transposed input, which took longer than the whole tower.
    for module in model.modules():
        if isinstance(module, torch.nn.MultiheadAttention):
            module.requires_grad_(True)
    return model
