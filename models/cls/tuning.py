"""The model that each stage starts from. `weights` is a weights file as read: its path, tensors and metadata."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from tercet.common.errors import UserError

from .align import Aligner
from .backbone import Backbone
from .classifier import Classifier
from .parts import PartSegmenter


def alignment_config(config: Any, catalogue: Any, world: Any) -> Any:
    """A run's settings as those of its first stage."""
    count = len(catalogue.splits["train"]) + len(catalogue.splits["unlabelled"]) * (config.align.views > 0)
    steps = config.align.epochs * math.ceil(count / (config.train.batch_size * config.train.accumulate * world.size))
    limit = min((cap for cap in (config.train.max_steps, config.align.max_steps) if cap and cap < steps), default=None)
    train = replace(config.train, epochs=config.align.epochs, max_steps=limit)
    optim = replace(config.optim, lr=config.align.lr or config.optim.lr, groups={})
    return replace(config, task="align", train=train, optim=optim)


def build_aligner(config: Any, classes: list[str], texts: list[str]) -> tuple[Aligner, dict[str, Any]]:
    """A fresh model with a vocabulary for `texts`, and what its weights files are to say of it."""
    if not (classes or config.align.views):
        raise UserError("data.holdout leaves alignment no class; hold out fewer, or give --weights")
    backbone = Backbone(config.model)
    backbone.learn_vocabulary(classes, texts)
    knows_others = config.align.views and config.model.text.name != "own"  # rendered views teach it more than names
    about = {"text_tower": backbone.known, "known_names": None if knows_others else classes}
    return Aligner(backbone, classes, config.align), about


def build_tunable(
    config: Any, classes: list[str], parts: dict[str, Any], weights: Any, warm_start: Callable[..., Any] | None
) -> Classifier:
    """Without `warm_start`, `weights` are a resumed run's frozen part, and its checkpoint will bring the rest."""
    backbone = Backbone(config.model)
    backbone.load_vocabulary(weights.tensors)
    model: Classifier
    if parts:
        model = PartSegmenter(backbone, parts["part_names"], parts["part_categories"], config.mode, config.prompt)
    else:
        model = Classifier(backbone, classes, config.mode, config.prompt)
    if warm_start is None:
        backbone.load_state_dict({name.removeprefix("backbone."): value for name, value in weights.tensors.items()})
    else:
        missing = warm_start(model, for_classes(weights, classes), config.warm_start)["missing"]
        if random := [name for name in missing if name.startswith("backbone.") and name not in model.tuned_names()]:
            raise UserError(
                f"{weights.path} lacks {random[0]} and {len(random) - 1} more, which would stay frozen at random "
                "values; use the config that made it, or train them with task=align"
            )
        if model.prompts is not None and "prompts.context" in missing:  # only now does the tower know its words
            model.prompts = model.fresh_prompts(config.prompt)
    if config.prompt.scale:
        backbone.log_scale.data.fill_(math.log(config.prompt.scale))
    return model


def pretrained_tensors(config: Any) -> dict[str, Any] | None:
    """The whole backbone, if its encoder needs no alignment."""
    if config.model.encoder.name != "views":
        return None
    if config.task != "cls":
        raise UserError("model.encoder.name=views names whole objects and needs no alignment; use task=cls")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        return Backbone(config.model).state_dict(prefix="backbone.")


def for_classes(weights: Any, classes: list[str]) -> Any:
    """Without the tensors that have one row a class, unless the classes are the same."""
    same = weights.metadata.get("class_names") == classes
    dropped = ("class_embeddings",) if same else ("class_embeddings", "prompts.offsets", "linear", "probe.")
    return replace(
        weights, tensors={k: v for k, v in weights.tensors.items() if not k.startswith((*dropped, "trust."))}
    )
