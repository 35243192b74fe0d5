"""Compare each published cls config, as shipped, with PPT's own code and the launch script that it stands for.

    git clone https://github.com/auniquesun/PPT ../PPT
    python -m benchmarks.cls_check_ppt ../PPT [CONFIG ...]

Both sides start from one ULIP checkpoint of random weights, at full size, and see the same batches from stand-in
files in the benchmark's layout. It compares the logits, the loss, the gradients, the weights after three steps, and
the rate at every step of the whole run. This runs the code in that folder, and needs the `regex` package.
"""

import argparse
import contextlib
import importlib
import io
import itertools
import json
import os
import pickle
import re
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import h5py
import numpy as np
import torch
import yaml
from torch import Tensor, nn

import train_cls
from tercet.api.cls.config import Config
from tercet.api.cls.predict import load_predictor
from tercet.api.cls.stages import tuning_stage
from tercet.api.cls.start import trained_weights, whole_weights
from tercet.common.config.cli import parse_args, resolve_config
from tercet.common.distributed import World
from tercet.common.exits import Stopped
from tercet.common.optim import build_optimizer
from tercet.common.weights import read_weights
from tercet.datasets.cls.benchmarks import MODELNET40, SHAPENET_PARTS
from tercet.datasets.cls.catalogue import open_for_training
from tercet.datasets.cls.objects import collate
from tercet.models.cls.prompts import spoken
from tercet.models.cls.ulip import translate

from .originals import STEPS, gap, gradients, our_rates, rate_gap, report, stand_in, take_step

SCRIPTS = {  # with the number of training objects
    "modelnet40": ("recog/cls-pointbert-mn40-32v-middle-dr04-h0-1.sh", 9843),
    "modelnet40_ffn": ("recog/cls-pointbert-mn40-32v-middle-mlp_head-1.sh", 9843),
    "modelnet40_ptb": ("recog/cls-pointbert-mn40-32v-middle-dr03-h3-1.sh", 9843),
    "modelnet40_fewshot": ("fewshot/pointbert-mn40-32v-middle-mlp_head-16s-4.sh", 640),
    "scanobjectnn": ("recog/cls-pointbert-sonn_hardest-32v-middle-dr05-h3-1.sh", 11416),
    "shapenetpart": ("partseg/partseg-pointbert-shapepart-32v-middle-2.sh", 12137),
}
CLOUDS = 2  # in each batch of the comparison
HEAD_NAMES = {  # PPT's part head, and ours
    r"propagation_2\.": "coarse.from_block.",
    r"propagation_1\.": "fine.from_block.",
    r"propagation_0\.": "to_points.",
    r"dgcnn_pro_2\.": "coarse.",
    r"dgcnn_pro_1\.": "fine.",
    r"mlp_convs\.0": "0",
    r"mlp_bns\.0": "1",
    r"mlp_convs\.1": "3",
    r"mlp_bns\.1": "4",
    r"layer1\.0": "from_above.linear",
    r"layer1\.1": "from_above.norm",
    r"layer2\.0": "within.linear",
    r"layer2\.1": "within.norm",
    r"^conv1": "out.0",
    r"^bn1": "out.1",
}


class DropPath(nn.Module):
    """In place of timm's."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        return x * nn.functional.dropout(x.new_ones(len(x), 1, 1), self.rate, self.training)


class ChannelsLastDropout(nn.Dropout):
    """Draws the mask for [B, C, N] in the order in which ours is drawn for [B, N, C]."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.mT.contiguous()).mT


def import_original(folder: Path) -> SimpleNamespace:
    """PPT's modules. Its imports that play no part here are replaced by stand-ins."""
    os.chdir(folder)
    for name in ("models", "utils", "data"):
        stand_in(name, folder / name)
    absent = "timm timm.models timm.models.layers matplotlib matplotlib.pyplot mpl_toolkits mpl_toolkits.mplot3d ftfy"
    absent += " easydict models.losses models.pointbert.logger termcolor wandb dotenv cosine_annealing_warmup"
    for name in absent.split():
        sys.modules[name] = mock.MagicMock(
            DropPath=DropPath, EasyDict=lambda keys: SimpleNamespace(**keys), fix_text=str
        )

    def read_sizes(path: str) -> SimpleNamespace:
        return SimpleNamespace(model=SimpleNamespace(**yaml.safe_load(Path(path).read_text())["model"]))

    stand_in("data.dataset_3d", Dataset_3D=None, cfg_from_yaml_file=read_sizes)
    sys.path.append(str(folder))
    with mock.patch.dict(os.environ, wb_url="", wb_key=""), mock.patch.object(sys, "argv", ["ppt"]):
        modules = {
            name: importlib.import_module(name) for name in ("parser", "main_cls", "main_fewshot", "main_partseg")
        }
    return SimpleNamespace(**modules, models=modules["main_cls"].models, utils=modules["main_cls"].utils)


def script_arguments(ppt: SimpleNamespace, script: str) -> tuple[argparse.Namespace, int]:
    """What one of PPT's launch scripts hands to its parser, and its number of GPUs."""
    text = Path("scripts", script).read_text()
    values = dict(re.findall(r"^(\w+)=(\S+)", text, re.MULTILINE))
    flags = [(flag, values[name]) for flag, name in re.findall(r"(--\w+) \$\{(\w+)\}", text)]
    args = ppt.parser.parser.parse_args([word for flag in flags for word in flag])
    args.gpu = "cpu"
    args.classnames = json.loads(Path("data/labels.json").read_text())[args.dataset_name]
    return args, int(values.get("nproc", 1))


def write_stand_ins(root: Path, name: str) -> None:
    rng = np.random.default_rng(0)
    root.mkdir()
    if name.startswith("modelnet40"):
        (root / "modelnet40_shape_names.txt").write_text("\n".join(MODELNET40.split()))
        for split in ("train", "test"):
            content = [list(rng.random((40, 1024, 6), np.float32)), list(np.arange(40, dtype=np.int32)[:, None])]
            (root / f"modelnet40_{split}_1024pts_fps.dat").write_bytes(pickle.dumps(content))
    elif name == "scanobjectnn":
        (root / "main_split").mkdir()
        for split in ("training", "test"):
            with h5py.File(root / f"main_split/{split}_objectdataset_augmentedrot_scale75.h5", "w") as file:
                file["data"], file["label"] = rng.random((15, 2048, 3), np.float32) - 0.5, np.arange(15)
    else:
        (root / "synsetoffset2category.txt").write_text("".join(f"{k} {n}\n" for n, k in enumerate(SHAPENET_PARTS)))
        first = 0
        for number, parts in enumerate(SHAPENET_PARTS.values()):
            (root / str(number)).mkdir()
            np.savetxt(root / f"{number}/a.txt", np.c_[rng.random((2500, 6)), first + rng.integers(parts, size=2500)])
            first += parts
        (root / "train_test_split").mkdir()
        for split in ("train", "val", "test"):
            listed = [f"shape_data/{number}/a" for number in range(len(SHAPENET_PARTS))]
            (root / f"train_test_split/shuffled_{split}_file_list.json").write_text(json.dumps(listed))


def write_ulip(ppt: SimpleNamespace, path: Path) -> None:
    args, _ = script_arguments(ppt, SCRIPTS["modelnet40"][0])
    args.evaluate_3d = True  # it then loads nothing
    torch.manual_seed(1)
    state = {
        name: value for name, value in ppt.models.ULIP_PointBERT(args).state_dict().items() if "prompt" not in name
    }
    for name, tensor in state.items():  # norms and biases start at values that hide mistakes
        if tensor.is_floating_point() and (tensor.ndim == 1 or "cls_token" in name) and "running" not in name:
            tensor += 0.2 * torch.rand_like(tensor)
    torch.save({"state_dict": {f"module.{name}": value for name, value in state.items()}}, path)


def their_model(ppt: SimpleNamespace, args: argparse.Namespace, ulip: Path) -> Any:
    saved = torch.load(ulip)
    torch.manual_seed(args.seed)
    with mock.patch("torch.load", lambda *_, **__: saved):
        return getattr(ppt.models, args.model)(args)


def mend(theirs: Any, ulip: Path, parts: bool) -> None:
    """The two bugs that Tercet does not share."""
    if parts:  # PPT freezes its part model's encoder and text tower without copying ULIP's weights into them
        saved = {name.removeprefix("module."): value for name, value in torch.load(ulip)["state_dict"].items()}
        del saved["pc_projection"]
        theirs.load_state_dict(saved, strict=False)
        theirs.point_encoder.drop1 = ChannelsLastDropout(theirs.point_encoder.drop1.p)
    learner = theirs.prompt_learner
    learner.embedding = theirs.token_embedding(learner.tokenized_prompts).detach()  # it embedded them before loading


def in_our_names(tensors: dict[str, Tensor], parts: bool) -> dict[str, Tensor]:
    ours = {}
    for name, tensor in tensors.items():
        short = name.removeprefix("point_encoder.")
        if name == "prompt_learner.learnable_tokens":
            ours["prompts.context"] = tensor
        elif parts and name == "pc_projection":
            ours["projection.weight"] = tensor.T
        elif short.startswith(("propagation", "dgcnn", "conv1", "bn1")):
            for pattern, replacement in HEAD_NAMES.items():
                short = re.sub(pattern, replacement, short)
            ours[f"head.{short}"] = tensor.flatten(1) if tensor.ndim > 2 else tensor
        elif not short.startswith("conv2"):  # which its forward pass never reaches
            ours |= translate({name: tensor})
    return ours


def their_rates(ppt: SimpleNamespace, args: argparse.Namespace, batches: int) -> list[float]:
    """Its own training loop, around a model and an optimiser that only take notes."""
    schedule = ppt.utils.cosine_scheduler(args.lr, args.lr_end, args.epochs, batches, args.warmup_epochs, args.lr_start)
    rates, group = [], {"lr": 0.0}
    optimizer = SimpleNamespace(param_groups=[group], zero_grad=lambda: None, step=lambda: rates.append(group["lr"]))
    loss = SimpleNamespace(backward=lambda **_: None, item=float)
    model = nn.Identity()
    model.logit_scale = torch.zeros(())
    loader = [(torch.zeros(1, 2), torch.zeros(1))] * batches
    for epoch in range(args.epochs):
        ppt.main_cls.train(loader, model, lambda *_: loss, optimizer, epoch, schedule, args)
    return rates


def compare(
    ppt: SimpleNamespace, name: str, words: list[str], ulip: Path, scratch: Path
) -> tuple[str, dict[str, float]]:
    script, objects = SCRIPTS[name]
    args, gpus = script_arguments(ppt, script)
    parts = args.task == "partseg"
    config = resolve_config(Config, parse_args("cls", None, words))
    catalogue = open_for_training(config.data, config.task, True)[1]
    stage = tuning_stage(catalogue, whole_weights(read_weights(ulip), config), config, scratch, False, World())
    ours, theirs = stage.model.train(), their_model(ppt, args, ulip).train()
    assert [*map(spoken, ours.names)] == args.classnames and config.model.points == args.npoints
    mend(theirs, ulip, parts)

    # Only what starts from noise is copied, and must have the same spread. The rest comes from ULIP's file.
    fresh = {key: value for key, value in theirs.named_parameters() if value.requires_grad or key == "pc_projection"}
    fresh = {key: value for key, value in in_our_names(fresh, parts).items() if key != "backbone.projection.weight"}
    for key, value in fresh.items():
        own = ours.get_parameter(key)
        assert value.numel() < 10_000 or abs(own.std() / value.std() - 1) < 0.05, key
        own.data.copy_(value)
    start = {key: value.detach().clone() for key, value in fresh.items() if ours.get_parameter(key).requires_grad}

    rates = our_rates(config, objects, gpus), their_rates(ppt, args, -(-objects // (args.batch_size * gpus)))
    title = (
        f"cls/{name}: {sum(value.numel() for value in start.values()):,} trained parameters, {len(rates[1]):,} steps"
    )
    found = {"rates": rate_gap(*rates)}
    optimizers = (
        build_optimizer(ours, stage.optim),
        torch.optim.AdamW(theirs.parameters(), args.lr, args.betas, args.eps, args.wd),
    )
    seen: list[Tensor] = []
    logits = ours.backbone.logits

    def recorded(points: Tensor, texts: Tensor) -> Tensor:
        seen.append(logits(points, texts))
        return seen[-1]

    for step in range(STEPS):
        batch = collate([stage.train_set[0, CLOUDS * step + row] for row in range(CLOUDS)])
        torch.manual_seed(step)
        with mock.patch.object(ours.backbone, "logits", recorded):
            loss = ours(batch, config.label_smoothing)["loss"]
        torch.manual_seed(step)
        starts = itertools.count()  # of its farthest point sampling, which are random where ours are fixed
        with mock.patch("torch.randint", lambda low, high, size, at=starts, **_: torch.full(size, next(at))):
            expected = theirs(batch["cloud"], torch.eye(16)[batch["label"]] if parts else None)
        truth = batch["parts" if parts else "label"].flatten()
        their_loss = nn.functional.cross_entropy(expected.flatten(0, -2), truth, label_smoothing=args.label_smoothing)
        loss.backward()
        their_loss.backward()
        if step == 0:
            found["logits"] = gap(seen[-1], expected)
            found["loss"] = gap(loss, their_loss)
            found["gradients"] = gap(gradients(ours), in_our_names(gradients(theirs), parts))
        take_step(optimizers, (own[step] for own in rates))
    after = in_our_names(theirs.state_dict(), parts)
    kept = [key for key in ours.tuned_names() if key != "class_embeddings" and "num_batches" not in key]
    found["weights"] = gap({key: ours.state_dict()[key] for key in kept}, {key: after[key] for key in kept})
    moves = [{key: side[key] - value for key, value in start.items()} for side in (ours.state_dict(), after)]
    found["their change"] = gap(*moves)
    return title, found


@torch.no_grad()
def compare_saved_prompts(ppt: SimpleNamespace, words: list[str], ulip: Path, scratch: Path) -> float:
    """PPT's model as it is, against ours from the file that PPT would save of it."""
    args, _ = script_arguments(ppt, SCRIPTS["modelnet40_ptb"][0])
    theirs = their_model(ppt, args, ulip).eval()
    block = theirs.point_encoder.blocks.blocks[-1].state_dict()
    torch.save({"state_dict": theirs.prompt_learner.state_dict(), "last_block": block, "args": args}, scratch / "p.pt")
    config = resolve_config(Config, parse_args("cls", None, [*words, f"prompt.ppt_file={scratch / 'p.pt'}"]))
    ours = load_predictor(trained_weights(read_weights(ulip), config, []), config, "cpu").model
    clouds = torch.rand(CLOUDS, 1024, 3) - 0.5
    with mock.patch("torch.randint", lambda low, high, size, **_: torch.zeros(size, dtype=torch.long)):
        expected = theirs(clouds)
    return gap(ours.logits(ours.frozen_features(clouds), ours.text_embeddings()), expected)


def takes_a_step(words: list[str], out: Path) -> bool:
    """The script itself. The batch is cut to what a laptop holds."""
    brief = ["--out", str(out), "train.time_limit=1e-6", f"train.batch_size={CLOUDS}", "data.workers=0"]
    with contextlib.suppress(Stopped):
        train_cls.main(parse_args("cls", None, [*words, *brief]))
    return any(out.rglob("step-00000001"))


def main(folder: Path, names: list[str]) -> int:
    ppt, same = import_original(folder), []
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mock.patch.object(Tensor, "cuda", lambda tensor, **_: tensor))
        stack.enter_context(mock.patch("torch.cuda.max_memory_allocated", lambda: 0))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))  # PPT names each tensor that it loads
        write_ulip(ppt, ulip := scratch / "ulip.pt")
        for name in names or SCRIPTS:
            write_stand_ins(scratch / name, name)
            words = ["--config", name, "--weights", str(ulip), "--data", str(scratch / name)]
            words.append(f"model.text.vocabulary={folder / 'utils/bpe_simple_vocab_16e6.txt.gz'}")
            title, found = compare(ppt, name, words, ulip, scratch)
            if name == "modelnet40_ptb":
                found["saved prompts"] = compare_saved_prompts(ppt, words, ulip, scratch)
            assert takes_a_step(words, scratch / f"run-{name}")
            same.append(report(title, found))
    return int(not all(same))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
