"""The model that tuning starts from. `weights` is a weights file that has been read: its path, tensors and metadata."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..errors import ModelError
from .backbone import Backbone
from .classifier import Classifier
from .parts import PartSegmenter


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
            raise ModelError(
                f"{weights.path} lacks {random[0]} and {len(random) - 1} more, which would stay frozen at random "
                "values; use the config that made it, or train them with task=align"
            )
        if model.prompts is not None and "prompts.context" in missing:  # only now does the tower know its words
            model.prompts = model.fresh_prompts(config.prompt)
    if config.prompt.scale:
        backbone.log_scale.data.fill_(math.log(config.prompt.scale))
    return model


def for_classes(weights: Any, classes: list[str]) -> Any:
    """Without the tensors that have one row a class, unless the classes are the same."""
    same = weights.metadata.get("class_names") == classes
    dropped = ("class_embeddings",) if same else ("class_embeddings", "prompts.offsets", "probe.")
    return replace(weights, tensors={k: v for k, v in weights.tensors.items() if not k.startswith(dropped)})
