"""Compare our forward pass with that of PPT's own code, at full size, on random weights saved as a ULIP checkpoint.

    git clone https://github.com/auniquesun/PPT ../PPT
    python -m benchmarks.cls_check_ulip ../PPT

This runs the code in that folder. It needs the `regex` package; PPT's other imports are replaced by stand-ins.
"""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import torch

from tercet.common.config import find_config, from_dict, read_config
from tercet.common.weights import read_weights
from tercet.models.cls.backbone import Backbone
from tercet.models.cls.classifier import Classifier
from tercet.models.cls.config import ModelConfig, PromptConfig
from tercet.models.cls.ulip import from_ulip

NAMES = ["chair", "night_stand", "range_hood", "xbox", "tv_stand"]
TEXTS = ["A photo of a café's 3D-printed chair!", "it's 42 flower_pots, naïve & unbelievably_long", "机器 éé"]


def import_original(folder: Path) -> tuple[Any, Any]:
    # PPT's package has the same name as ours.
    ours = {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "models"}
    for name in ("models", "utils", "data"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(folder / name)]
    absent = "timm timm.models timm.models.layers matplotlib matplotlib.pyplot mpl_toolkits mpl_toolkits.mplot3d ftfy"
    for name in [*absent.split(), "easydict", "models.losses", "models.pointbert.logger", "termcolor"]:
        sys.modules[name] = mock.MagicMock(
            DropPath=lambda _: torch.nn.Identity(), EasyDict=lambda keys: SimpleNamespace(**keys), fix_text=str
        )
    sys.modules["data.dataset_3d"] = ModuleType("data.dataset_3d")
    theirs = importlib.import_module("models.ULIP_models"), importlib.import_module("models.pointbert.point_encoder")
    sys.modules.update(ours)
    return theirs


@torch.no_grad()
def main(folder: Path) -> None:
    vocabulary = folder.resolve() / "utils" / "bpe_simple_vocab_16e6.txt.gz"
    config = from_dict(ModelConfig, read_config(find_config("cls/ulip", "cls"), "cls")["model"])
    config.text.vocabulary, config.normalize = str(vocabulary), False
    ulip, pointbert = import_original(folder.resolve())
    tokenizer = ulip.SimpleTokenizer(str(vocabulary))
    ulip.SimpleTokenizer = lambda: tokenizer

    torch.manual_seed(0)
    sizes = {"trans_dim": 384, "depth": 12, "drop_path_rate": 0.1, "cls_dim": 40, "num_heads": 6}
    encoder = pointbert.PointTransformer(
        SimpleNamespace(**sizes, group_size=32, num_group=512, encoder_dims=256), args=None
    )
    sizes = {"embed_dim": 512, "pc_feat_dims": 768, "context_length": 77, "vocab_size": 49408}
    sizes |= {"transformer_width": 512, "transformer_heads": 8, "transformer_layers": 12}
    prompt = {"classnames": NAMES, "template_init": "", "num_learnable_prompt_tokens": 32, "class_name_position": "end"}
    with mock.patch.object(torch.Tensor, "cuda", lambda tensor, **_: tensor):
        theirs = ulip.ULIP_WITH_IMAGE(encoder, **sizes, **prompt, device="cpu", task="cls").eval()
    for name, tensor in theirs.state_dict().items():  # norms, biases and statistics start at values that hide mistakes
        if tensor.is_floating_point() and (tensor.ndim == 1 or "cls_token" in name):
            tensor += 0.2 * torch.rand_like(tensor)
    learner = theirs.prompt_learner
    learner.embedding = theirs.token_embedding(learner.tokenized_prompts)  # it embeds the names before weights load

    with tempfile.TemporaryDirectory() as scratch:
        state = {f"module.{name}": value for name, value in theirs.state_dict().items() if "prompt_learner" not in name}
        torch.save({"epoch": 1, "state_dict": state, "args": argparse.Namespace()}, Path(scratch, "ulip.pt"))
        tensors = from_ulip(read_weights(Path(scratch, "ulip.pt")).tensors, config, "ulip.pt")
    backbone = Backbone(config)
    backbone.load_state_dict({name.removeprefix("backbone."): value for name, value in tensors.items()})
    print(f"{len(state)} tensors load, with none missing or left over")
    assert all(backbone.text.tokenize(text) == tokenizer.encode(text) for text in TEXTS + NAMES)

    clouds = torch.rand(2, 1024, 3) - 0.5
    for position in ("front", "middle", "end"):
        ours = Classifier(backbone, NAMES, "prompt", PromptConfig(32, position)).eval()  # type: ignore[arg-type]
        ours.get_parameter("prompts.context").copy_(learner.learnable_tokens)
        learner.class_name_position = position
        with mock.patch("torch.randint", lambda low, high, size, **_: torch.zeros(size, dtype=torch.long)):
            expected = theirs(clouds)  # with its sampling started from point 0, as ours is
        error = (ours.logits(ours.frozen_features(clouds), ours.text_embeddings()) - expected).abs().max()
        print(f"name at the {position}: logits up to {expected.abs().max():.1f} differ by at most {error:.1e}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
