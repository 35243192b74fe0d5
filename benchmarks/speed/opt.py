"""The peer of the mesh rows: `transformers`' OPT, which EdgeRunner is built on, at our width and depth."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tercet.models.mesh import MeshModel

from .harness import seconds


def build_opt(ours: MeshModel, device: torch.device) -> Any:
    from transformers import OPTConfig, OPTForCausalLM

    size = ours.config
    sizes = {"hidden_size": size.width, "word_embed_proj_dim": size.width, "ffn_dim": 4 * size.width}
    counts = {"num_hidden_layers": size.depth, "num_attention_heads": size.heads, "max_position_embeddings": 8192}
    peer = OPTForCausalLM(OPTConfig(vocab_size=ours.tokenizer.vocabulary, dropout=0.0, **sizes, **counts)).to(device)
    blocks = (peer.model.decoder.layers, ours.decoder.transformer.blocks)
    if len({sum(value.numel() for value in some.parameters()) for some in blocks}) != 1:
        raise AssertionError("the two decoders differ in size")
    return peer


def quickest_generation(ours: MeshModel, count: int, tokens: int) -> tuple[Callable[[], Any], dict[str, float]]:
    """The best of three bare loops that make `count` streams of so many tokens at once, and the seconds of each."""
    from transformers import DynamicCache, StaticCache

    device, prefix = ours.face_count.weight.device, ours.decoder.transformer.prefix + 1
    peer, grammar = build_opt(ours, device).eval(), torch.from_numpy(ours.tokenizer.grammar()).to(device)
    grammar[:, 1] = -1  # it may not end early
    condition, static = (
        torch.randn(count, prefix, ours.config.width, device=device),
        StaticCache(peer.config, prefix + tokens),
    )
    seen = torch.ones(count, prefix + tokens, dtype=torch.long, device=device)

    def step(token: torch.Tensor, state: torch.Tensor, position: torch.Tensor, mask: torch.Tensor, cache: Any) -> Any:
        logits = peer(token[:, None], attention_mask=mask, position_ids=position, past_key_values=cache).logits
        token = logits[:, -1].masked_fill(grammar[state] < 0, -torch.inf).argmax(-1)
        return token, grammar[state, token], position + 1

    @torch.no_grad()
    def generate(step: Callable[..., Any], is_static: bool, tokens: int = tokens) -> torch.Tensor:
        static.reset()
        cache = static if is_static else DynamicCache()
        peer(inputs_embeds=condition, attention_mask=seen[:, :prefix], past_key_values=cache)
        token, state = (torch.zeros(count, dtype=torch.long, device=device) for _ in range(2))
        position, made = torch.full((count, 1), prefix, device=device), []
        for number in range(tokens):
            token, state, position = step(
                token, state, position, seen if is_static else seen[:, : prefix + number + 1], cache
            )
            made.append(token)
        return torch.stack(made)

    ways = {
        "growing cache": partial(generate, step, False),
        "static cache": partial(generate, step, True),
        "static cache, compiled": partial(generate, torch.compile(step, dynamic=False), True),
    }
    first, *others = (way(8) for way in ways.values())
    if not all(torch.equal(first, other) for other in others):
        raise AssertionError("the peer's loops make different tokens")
    times = {name: seconds(way, device) for name, way in ways.items()}
    return ways[min(times, key=times.__getitem__)], times
