"""Compare the published mesh configs with EdgeRunner's own code, where the two are meant to be the same.

    git clone https://github.com/NVlabs/EdgeRunner ../EdgeRunner
    python -m benchmarks.mesh_check_edgerunner ../EdgeRunner

That is the point encoder, the face-count buckets, the image stage with its loss and its sampler, and both stages'
optimisers and rates. The image stage is counted at full size and run with 2 of its 24 blocks, on a CLIP tower of one
random layer. This runs the code in that folder, and needs `diffusers`.
"""

import ast
import math
import re
import sys
import tempfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor, nn

from tercet.api.mesh.config import Config
from tercet.common.config.cli import parse_args, resolve_config
from tercet.common.optim import build_optimizer
from tercet.models.mesh import MeshModel, Tokenizer
from tercet.models.mesh.examples import count_bucket
from tercet.models.mesh.networks.diffusion import LEVELS, LatentDiffusion

from .originals import STEPS, gap, gradients, our_rates, rate_gap, report, stand_in, take_step

MESHES, GPUS = 6400, 8  # of the run whose rates are compared
NAMES = {  # theirs, and ours
    r"^query_embed": "queries",
    r"^point_embed\.mlp": "embed.0",
    r"^ln\.": "embed.1.",
    r"^cross_att\.ln1": "query_norm",
    r"^cross_att\.ln2": "norm",
    r"^cross_att\.att": "attention",
    r"^cross_att\.": "",
    r"^linear|^dit\.proj_out": "out",
    r"^proj_cond": "features.0.out",
    r"^norm_cond": "features.1",
    r"^dit\.proj_in": "embed",
    r"^dit\.pos_embed": "slots",
    r"^dit\.timestep_proj\.linear_1": "time.0",
    r"^dit\.timestep_proj\.linear_2": "time.2",
    r"^dit\.adaln_linear": "modulation.1",
    r"^dit\.layers": "blocks",
    r"(^dit\.)?scale_shift_table": "offsets",
    r"attn1": "attention",
    r"attn2": "cross_attention",
    r"(ff|mlp)\.net\.0": "mlp.up",
    r"(ff|mlp)\.net\.2": "mlp.down",
    r"out_proj": "out",
}


def in_our_names(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    ours = {}
    for name, tensor in tensors.items():
        if name.startswith(("image_encoder", "point_encoder")) or name.endswith("basis") or ".v_proj." in name:
            continue
        if ".k_proj." in name:
            tensor = torch.cat([tensor, tensors[name.replace("k_proj", "v_proj")]])
        for pattern, replacement in NAMES.items():
            name = re.sub(pattern, replacement, name)
        if "qkv_proj" in name:
            ours[name.replace("qkv_proj", "query")], tensor = tensor.tensor_split([len(tensor) // 3])
        name = re.sub(r"(qkv|k)_proj", "key_value", name).replace("q_proj", "query")
        ours[name] = tensor[0] if tensor.ndim == 3 else tensor
    return ours


def their_optimizer(script: Path, options: Any, model: nn.Module) -> tuple[torch.optim.Optimizer, list[float]]:
    """And the rate of each step. Both are made inside the script's `main`, whose lines are run here."""
    [main] = (node for node in ast.parse(script.read_text()).body if getattr(node, "name", "") == "main")
    wanted = ("optimizer = torch", "total_steps =", "def _lr_lambda")
    lines = [ast.unparse(node) for node in main.body if ast.unparse(node).startswith(wanted)]  # type: ignore[attr-defined]
    batches = range(MESHES // options.batch_size)
    names: dict[str, Any] = {"torch": torch, "math": math, "opt": options, "model": model, "train_dataloader": batches}
    exec("\n".join(lines), names)
    # Accelerate steps the schedule once for each GPU.
    return names["optimizer"], [options.lr * names["_lr_lambda"](step) for step in range(0, names["total_steps"], GPUS)]


def train_both(ours: nn.Module, theirs: nn.Module, losses: Any, config: Config, script: Path, options: Any) -> dict:
    """`losses(step)` gives ours and theirs."""
    start = {name: value.detach().clone() for name, value in ours.named_parameters() if value.requires_grad}
    optimizer, expected = their_optimizer(script, options, theirs)
    optimizers, rates = (build_optimizer(ours, config.optim), optimizer), (our_rates(config, MESHES, GPUS), expected)
    found = {"rates": rate_gap(*rates)}
    for step in range(STEPS):
        both = losses(step)
        for loss, model, clip in zip(both, (ours, theirs), (config.optim.clip, options.gradient_clip), strict=True):
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        if step == 0:
            found |= {"loss": gap(*both), "gradients": gap(gradients(ours), in_our_names(gradients(theirs)))}
        take_step(optimizers, (own[len(own) // 10 + step] for own in rates))  # past the warm-up
    after = [{name: side[name] for name in start} for side in (ours.state_dict(), in_our_names(theirs.state_dict()))]
    found["weights"] = gap(*after)
    return found | {"their change": gap(*({name: side[name] - start[name] for name in start} for side in after))}


def trained(model: nn.Module) -> int:
    return sum(value.numel() for value in model.parameters() if value.requires_grad)


def compare_encoder(folder: Path, options: Any) -> bool:
    config = resolve_config(Config, parse_args("mesh", None, ["--config", "mesh/edgerunner"]))
    sizes = options.point_hidden_dim, options.point_num_heads, options.point_latent_size, options.point_latent_dim
    theirs = import_module("core.transformer.point").PointEncoderEmbed(*sizes, gradient_checkpointing=False)
    with torch.device("meta"):
        whole = MeshModel(config.model, Tokenizer(config.tokenizer))
    assert whole.point_encoder is not None
    ours = whole.point_encoder.to_empty(device="cpu")
    ours.load_state_dict(in_our_names(theirs.state_dict()))
    bucket = import_module("core.utils").quantize_num_faces
    assert all(count_bucket(faces, config.model.count_edges) == bucket(faces) for faces in range(1, 10_000))
    found: dict[str, float] = {}

    def losses(step: int) -> tuple[Tensor, Tensor]:
        """The KL term, and a fixed random function of the latent in the decoder's place."""
        cloud, direction = 2 * torch.rand(1, 512, 6) - 1, torch.randn(*sizes[2:])
        latent, posterior = ours(cloud), theirs(cloud[..., :3])
        found.setdefault("latent", gap(latent, posterior.mode()))
        kl = config.loss.kl * latent.square().sum() / 2 / config.train.batch_size, options.kl_weight * posterior.kl()  # type: ignore[operator]
        found.setdefault("kl", gap(*kl))
        return kl[0] + (latent * direction).mean(), kl[1] + (posterior.mode() * direction).mean()

    found |= train_both(ours, theirs, losses, config, folder / "main.py", options) | found
    return report(f"mesh/edgerunner: {trained(ours):,} parameters in the encoder, {trained(whole):,} in all", found)


def compare_image_stage(folder: Path, options: Any, tower: str) -> bool:
    words = ["--config", "mesh/edgerunner_flow", f"model.encoder.tower={tower}"]
    config = resolve_config(Config, parse_args("mesh", None, words))
    module = import_module("core.models_dit")
    clip = transformers.CLIPVisionModel.from_pretrained(tower)
    with mock.patch.object(module.CLIPVisionModel, "from_pretrained", lambda _: clip):
        theirs = module.MDiT(replace(options, dit_num_layers=2, checkpointing=False)).float()
    ours = LatentDiffusion(replace(config.model, checkpointing=False, flow=replace(config.model.flow, depth=2)))
    assert not ours.load_state_dict(in_our_names(theirs.state_dict()), strict=False).unexpected_keys
    assert trained(ours) == trained(theirs) and config.model.flow.depth == options.dit_num_layers
    count = trained(ours) + (config.model.flow.depth - 2) * trained(ours.blocks[0])
    image = torch.randint(256, (1, 224, 224, 3), dtype=torch.uint8)
    pixels = image.permute(0, 3, 1, 2) / 255

    def losses(step: int) -> tuple[Tensor, Tensor]:
        latent, noise, level = torch.randn(1, *ours.shape), torch.randn(1, *ours.shape), torch.tensor([50 + 400 * step])
        hidden = torch.tensor([step == 1])
        draws: dict[str, Any] = {
            "rand": lambda *_, **__: 1.0 - hidden[:, None, None].float(),
            "randn_like": lambda _: noise,
        }
        with mock.patch.multiple(torch, **draws, randint=lambda *_, **__: level):
            theirs.point_encoder.forward = lambda _: mock.Mock(mode=lambda: latent)
            expected = theirs({"cond": pixels, "points": latent})["loss"]
        return ours(latent, image, hidden, noise[:, None], (level[:, None] + 0.5) / LEVELS).mean(), expected

    found = train_both(ours, theirs, losses, config, folder / "main_dit.py", options)
    assert theirs.run.__defaults__[:2] == (config.predict.flow_steps, config.predict.guidance)
    with torch.no_grad(), mock.patch("torch.randn", lambda *_, start=torch.randn(1, *ours.shape), **__: start):  # noqa: B008
        guidance = config.predict.guidance
        found["sample"] = gap(ours.sample(image, torch.randn(()), 2, guidance), theirs.run(pixels, 2, guidance))
    return report(f"mesh/edgerunner_flow: {count:,} trained parameters", found)


def main(folder: Path) -> int:
    def normalize(images: Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
        return (images - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]

    for name in ("CLIPVisionModel", "CLIPImageProcessor", "CLIPTextModel", "CLIPTokenizer"):
        getattr(transformers, name)  # before it could take the stand-in below for torchvision
    import_module("diffusers.training_utils")
    for name in ("kiui", "megfile", "torchvision", "torchvision.transforms"):
        stand_in(name)
    stand_in("torchvision.transforms.functional", normalize=normalize)
    stand_in("tyro", extras=mock.Mock())
    stand_in("core", folder / "core")
    options = import_module("core.options").config_defaults
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as tower:
        sizes = {"hidden_size": 1280, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 16}
        clip = transformers.CLIPVisionModel(transformers.CLIPVisionConfig(**sizes, patch_size=14))
        clip.half().float().save_pretrained(tower)  # EdgeRunner rounds its tower so
        same = [compare_encoder(folder, options["ArAE"]), compare_image_stage(folder, options["DiT"], tower)]
    return int(not all(same))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
