"""Frozen towers from Hugging Face, by name or folder. Only safetensors are read, and no remote code is run."""

import functools
import hashlib
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tercet.common.errors import UserError

from .config import TextConfig
from .frozen import hash_tensors
from .text import TextTower, insert_context, pad


@functools.cache
def _load(name: str, part: str) -> tuple[Any, Any]:
    """The text or vision model and, for text, its tokenizer."""
    try:
        import transformers
    except ImportError:
        raise UserError(f"{name} needs transformers: pip install transformers sentencepiece protobuf") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):  # loading must not move the run's random state
            kind = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
            if part == "vision" and not kind.startswith("siglip"):
                raise ValueError(f"it is a {kind} model, and rendered views need SigLIP")
            loader = getattr(transformers, f"Siglip{part.title()}Model" if kind.startswith("siglip") else "AutoModel")
            model = loader.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
            tokenizer = (
                transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False) if part == "text" else None
            )
    except Exception as error:  # the hub's clients raise many kinds
        reason = " ".join(str(error).split())[:200]
        raise UserError(
            f"{name}: cannot be loaded ({reason}); check the name and the network, or name a folder"
        ) from None
    if hasattr(model, "text_model") and hasattr(model, "vision_model") or model.config.is_encoder_decoder:
        raise UserError(f"{name}: a {kind} model is not supported as a text tower; use SigLIP or a BERT-like encoder")
    return model.float().eval().requires_grad_(False), tokenizer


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
        marked, bare = tokenizer("a")["input_ids"], self.tokenize("a")
        at = marked.index(bare[0])
        self.start, self.end = marked[:at], marked[at + len(bare) :]
        self.room = self.length - len(self.start) - len(self.end)
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # follows .to(device)

    @property
    def loaded(self) -> tuple[Any, Any]:
        return _load(self.name, "text")

    @property
    def model(self) -> Any:
        model, device = self.loaded[0], self.get_buffer("anchor").device
        return model if model.device == device else model.to(device)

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
        model, rows = self.model, [self.start + row + self.end for row in rows]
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
    """SigLIP's embeddings of rendered views."""

    def __init__(self, name: str) -> None:
        self.name, self.model = name, _load(name, "vision")[0]
        self.width = self.model.config.hidden_size

    def __call__(self, images: Tensor) -> Tensor:
        """RGBA uint8 [..., S, S, 4], laid on white, to unit vectors [..., width]."""
        rgba = images.flatten(0, -4).permute(0, 3, 1, 2) / 255
        pixels = 2 * (rgba[:, :3] * rgba[:, 3:] + 1 - rgba[:, 3:]) - 1
        pooled = self.model.to(images.device)(
            pixel_values=pixels.to(self.model.dtype), interpolate_pos_encoding=True
        ).pooler_output
        return F.normalize(pooled.float(), dim=-1).unflatten(0, images.shape[:-3])
