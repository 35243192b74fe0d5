"""The face decoder one step at a time: it reads the step's shortlists, and scores the choices."""

import copy

import numpy as np
import torch
from torch import Tensor

from tercet.models.mesh.networks.face_decoder import FaceDecoder
from tercet.models.mesh.proposals.shortlists import Shortlists

from . import cpu_heads

INPUTS = ("cells", "features", "step", "gate", "allowed")


class IncrementalDecoder:
    """Runs the decoder's own modules, on any device."""

    def __init__(
        self, decoder: FaceDecoder, condition: Tensor, max_steps: int, dtype: torch.dtype = torch.float32
    ) -> None:
        self.decoder = decoder
        self.device = condition.device
        self.cache = decoder.transformer.begin_decoding(condition, max_steps, dtype)

    def choice_logits(self, shortlists: Shortlists) -> Tensor:
        """Take one step: [B, CHOICES]."""
        self.steps = {name: self._send(getattr(shortlists, name)) for name in INPUTS}
        x, self.listed = self.decoder.read(self.steps)
        self.hidden = self.decoder.transformer.step(x, self.cache)
        return self.decoder.choice_logits(self.hidden, self.listed, self.steps)

    def coordinate_logits(self, slots: np.ndarray, choices: np.ndarray, cells: np.ndarray, axis: int) -> Tensor:
        """For some rows of that step, given their choices and their earlier axes: [len(slots), bins]."""
        some, chosen, known = map(self._send, (slots, choices, cells))
        steps = {name: tensor[some] for name, tensor in self.steps.items()}
        decoder = self.decoder
        return decoder.coordinates(self.hidden[some], self.listed[some], steps, chosen, known, decoder.table)[:, axis]

    def _send(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)


class CompiledDecoder(IncrementalDecoder):
    """The same in compiled loops: on a CPU, starting a step's hundred torch operations takes longer than their work."""

    def __init__(self, decoder: FaceDecoder, condition: Tensor, max_steps: int) -> None:
        super().__init__(decoder, condition, max_steps)
        self.heads, self.coordinates = cpu_heads.pack_heads(decoder)

    def choice_logits(self, shortlists: Shortlists) -> Tensor:
        x, listed = cpu_heads.read(self.heads, shortlists)
        self.last = self.decoder.transformer.compiled_step(x, self.cache), listed, shortlists
        return torch.from_numpy(cpu_heads.choice_logits(self.heads, *self.last))

    def coordinate_logits(self, slots: np.ndarray, choices: np.ndarray, cells: np.ndarray, axis: int) -> Tensor:
        hidden, listed, shortlists = self.last
        arguments = hidden[slots], listed, shortlists, slots, choices, cells, axis
        return torch.from_numpy(cpu_heads.coordinate_logits(self.coordinates, *arguments))


def incremental_decoder(
    decoder: FaceDecoder, condition: Tensor, max_steps: int, dtype: torch.dtype = torch.float32
) -> IncrementalDecoder:
    """Every step returns to the host for its geometry, so a small decoder is quickest there, even beside a GPU."""
    on_host = condition.cpu()
    if not decoder.transformer.can_compile(on_host):
        return IncrementalDecoder(decoder, condition, max_steps, dtype)
    return CompiledDecoder(decoder if condition.is_cpu else copy.deepcopy(decoder).cpu(), on_host, max_steps)
