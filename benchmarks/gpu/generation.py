"""A decoding step on a GPU, each way beside the plain one that it replaces."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import train_mesh
from tercet.common.config.cli import parse_args, resolve_config
from tercet.models.mesh import MeshModel, Tokenizer
from tercet.models.mesh.decoding.incremental import IncrementalDecoder, incremental_decoder
from tercet.models.mesh.decoding.sampler import Sampler
from tercet.models.mesh.proposals.shortlists import blank_shortlists

from ..speed.harness import seconds

STEPS = 50


def build_decoder(name: str, device: torch.device) -> tuple[Any, Callable[[int], torch.Tensor]]:
    """A recipe's decoder, untrained, and a maker of so many conditions for it."""
    config = resolve_config(train_mesh.Config, parse_args("mesh", None, ["--config", name]))
    with device:
        decoder = MeshModel(config.model, Tokenizer(config.tokenizer)).decoder.to(device).eval()
    return decoder, lambda count: torch.randn(count, decoder.transformer.prefix, config.model.width, device=device)


@torch.inference_mode()
def time_generation(device: torch.device) -> dict[str, float]:
    """Milliseconds a step."""
    results = {}

    def measure(name: str, work: Callable[[], object], repeats: int = STEPS, steps: int = STEPS) -> None:
        work()
        results[name] = 1e3 * seconds(lambda: [work() for _ in range(repeats)], device) / steps
        print(f"{name:<68} {results[name]:7.3f} ms", flush=True)

    decoder, conditions = build_decoder("mesh/edgerunner", device)
    model = decoder.transformer
    for count in (1, 8):
        condition = conditions(count)
        for way, begin in (
            ("plain, fp32", model.begin),
            ("graph, fp32", model.begin_decoding),
            ("graph, bf16", partial(model.begin_decoding, dtype=torch.bfloat16)),
        ):
            work = partial(model.step, condition[:, 0], begin(condition, 1024))
            measure(f"mesh/edgerunner, the transformer's step, {count} at once, {way}", work)
    work = partial(
        decoder.generate, conditions(1), Sampler(torch.ones(1, device=device), 10), 1024, dtype=torch.bfloat16
    )
    decoder.grammar[:, 1] = -1  # it may not end early
    measure("mesh/edgerunner, a token of `generate`, with its start", work, 1, 1024)

    decoder, conditions = build_decoder("mesh/small", device)
    for count in (1, 8):
        for way, kind in (("graph", IncrementalDecoder), ("host's loops", incremental_decoder)):
            stepper, lists = kind(decoder, conditions(count), 1024), blank_shortlists(count)
            measure(f"mesh/small, a step, {count} at once, {way}", partial(_logits_on_host, stepper, lists))
    return results


def _logits_on_host(stepper: IncrementalDecoder, shortlists: Any) -> torch.Tensor:
    return stepper.choice_logits(shortlists).cpu()
