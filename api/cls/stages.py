"""The two stages of training, alignment and tuning: the model that each starts from, and what it sees."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tercet.common.checkpoints import Run
from tercet.common.config import to_dict
from tercet.common.distributed import World
from tercet.common.errors import UserError
from tercet.common.evaluation import EvaluationBatches
from tercet.common.loader import TrainingSamples
from tercet.common.logs import log
from tercet.common.optim import GroupConfig, OptimConfig
from tercet.common.warm_start import warm_start
from tercet.common.weights import Weights, write_weights
from tercet.datasets.cache import cached, digest
from tercet.datasets.cls.augment import DESCRIPTIVE_WORDS
from tercet.datasets.cls.items import Catalogue
from tercet.datasets.cls.objects import AugmentedCopies, CachedFeatures, Described, Objects, collate
from tercet.models.cls.align import Aligner
from tercet.models.cls.backbone import Backbone
from tercet.models.cls.classifier import Classifier
from tercet.models.cls.config import TrustConfig
from tercet.models.cls.descriptors import Describer
from tercet.models.cls.frozen import FROZEN_FILE, hash_tensors
from tercet.models.cls.parts import PartSegmenter
from tercet.models.cls.views import build_preparer

from .config import Config
from .start import for_classes, load_encoder

CACHE_BATCH = 16  # fixed, as the disk cache is keyed by whole batches


@dataclass
class Stage:
    config: Config
    model: Classifier
    objects: Objects  # that it trains on
    train_set: TrainingSamples  # those, or the frozen encoder's features of them, or a data set of one's own
    val_set: Objects
    metadata: dict[str, Any]  # for its weights files
    watched_set: Objects | None = None  # the test split, with eval.watch_test

    def __post_init__(self) -> None:
        catalogue = self.objects.catalogue
        self.metadata |= {"class_names": catalogue.classes, "data_up": catalogue.up, "mode": self.model.mode}

    @property
    def identity(self) -> dict[str, Any]:
        """What must not change within a run."""
        settings = {key: to_dict(self.config)[key] for key in ("task", "mode", "model")}
        shape = {"prompt": self.config.prompt.shape(), "frozen": self.metadata.get("frozen_hash")}
        return settings | shape | {"data": self.train_set.fingerprint()}

    @property
    def optim(self) -> OptimConfig:
        optim = self.config.optim
        if not isinstance(self.model, Aligner) or self.config.model.text.name != "own":
            return optim
        slow_text = GroupConfig(optim.lr * self.config.align.text_lr_scale)
        return replace(optim, groups={"backbone.tower": slow_text} | optim.groups)

    @property
    def has_unused_parameters(self) -> bool:
        """Without names, the text tower rests. Parts skip the encoder's last block."""
        return not self.model.names or (self.objects.parts and self.model.trains_encoder)


def alignment_config(config: Config, catalogue: Catalogue, world: World) -> Config:
    """A run's settings as those of its first stage."""
    objects = len(catalogue.splits["train"])
    if config.align.views:
        objects += len(catalogue.splits["unlabelled"])
    samples_per_step = config.train.batch_size * config.train.accumulate * world.size
    steps = config.align.epochs * math.ceil(objects / samples_per_step)
    caps = [cap for cap in (config.train.max_steps, config.align.max_steps) if cap and cap < steps]
    train = replace(config.train, epochs=config.align.epochs, max_steps=min(caps, default=None))
    optim = replace(config.optim, lr=config.align.lr or config.optim.lr, groups={})
    return replace(config, task="align", train=train, optim=optim)


def alignment_stage(catalogue: Catalogue, start: Weights | None, config: Config) -> Stage:
    """Trains the encoder, and the own text tower with it, on class names, captions and rendered views."""
    if not (catalogue.classes or config.align.views):
        raise UserError("data.holdout leaves alignment no class; hold out fewer, or give --weights")
    preparer = build_preparer(config.model)
    items = catalogue.splits["train"] + (catalogue.splits["unlabelled"] if config.align.views else [])
    objects = Objects(catalogue, items, preparer, config.data.augment, config.seed)
    objects.use_captions(config.data.describe)
    if config.align.views:
        objects.views = {}

    torch.manual_seed(config.seed)
    backbone = Backbone(config.model)
    backbone.learn_vocabulary(catalogue.classes, [DESCRIPTIVE_WORDS, *itertools.chain(*catalogue.captions.values())])
    model = Aligner(backbone, catalogue.classes, config.align)
    if start:
        warm_start(model, for_classes(start, catalogue.classes), config.warm_start)
    elif config.align.start:
        load_encoder(backbone, Path(config.align.start))
    if config.model.text.words:
        backbone.store_words(_embedded_words(backbone))

    log.info(f"aligning {config.model.encoder.name} with the text tower {config.model.text.name}")
    knows_others = config.align.views and config.model.text.name != "own"  # rendered views teach it more than names
    metadata = {"text_tower": backbone.known, "known_names": None if knows_others else catalogue.classes}
    return Stage(config, model, objects, objects, Objects(catalogue, catalogue.splits["val"], preparer), metadata)


@torch.no_grad()
def _embedded_words(backbone: Backbone) -> torch.Tensor:
    sentences = [backbone.sentence(word) for word in backbone.config.text.words]

    def compute() -> dict[str, np.ndarray]:
        return {"rows": backbone.text.embed(sentences).float().numpy()}

    return torch.from_numpy(
        cached("words", digest(backbone.known, backbone.config.text.positions, sentences), compute)["rows"]
    )


def tuning_stage(
    catalogue: Catalogue, start: Weights, config: Config, out: Path, resuming: bool, world: World
) -> Stage:
    """Tunes prompts, with an adapter or a part head, or a probe, or everything, on the backbone in `start`."""
    parts = config.task == "parts"
    torch.manual_seed(config.seed)
    model = build_tunable(catalogue, start, config, resuming)

    frozen = model.backbone.state_dict(prefix="backbone.")
    about: dict[str, Any] = {"text_tower": model.backbone.known}
    if "known_names" in start.metadata:
        about["known_names"] = start.metadata["known_names"]
    if not resuming:
        header = {"task": "cls", "config": to_dict(config), "class_names": catalogue.classes, "data_up": catalogue.up}
        world.on_main(lambda: write_weights(out / FROZEN_FILE, frozen, about | header))
    metadata = about | {"frozen_hash": hash_tensors(frozen)} | (catalogue.part_metadata() if parts else {})
    if config.prompt.fresh_adapter:  # only now, so that the frozen file keeps the untuned model
        model.reset_adapter()

    preparer = build_preparer(config.model, world.device)
    objects = Objects(catalogue, catalogue.splits["train"], preparer, config.data.augment, config.seed, parts)
    copies = 0 if objects.scheduled else model.views_that_fit(len(objects), config.prompt)
    train_set = CachedFeatures(objects, copies) if copies else objects
    val_set = Objects(catalogue, catalogue.splits["val"], preparer, parts=parts)
    log.info(f"tuning ({config.mode}) on {len(objects)} objects of {len(catalogue.classes)} classes")
    watched = catalogue.splits["test"] if config.eval.watch_test else []
    return Stage(
        config, model, objects, train_set, val_set, metadata, Objects(catalogue, watched, preparer, parts=parts)
    )


def build_tunable(catalogue: Catalogue, start: Weights, config: Config, resuming: bool) -> Classifier:
    """When `resuming`, `start` is the run's frozen part, and its checkpoint will bring the rest."""
    # A linear probe has no use for a Hugging Face tower.
    backbone = Backbone(config.model, start.metadata.get("text_tower") if config.mode == "linear" else None)
    backbone.load_vocabulary(start.tensors)
    model: Classifier
    if config.task == "parts":
        parts = catalogue.part_metadata()
        model = PartSegmenter(backbone, parts["part_names"], parts["part_categories"], config.mode, config.prompt)
    else:
        model = Classifier(backbone, catalogue.classes, config.mode, config.prompt)
    model.anchor_weight = config.prompt.anchor * len(catalogue.classes) / max(len(catalogue.splits["train"]), 1)

    if resuming:
        backbone.load_state_dict({name.removeprefix("backbone."): value for name, value in start.tensors.items()})
    else:
        missing = warm_start(model, for_classes(start, catalogue.classes), config.warm_start)["missing"]
        tuned = model.tuned_names()
        if random := [name for name in missing if name.startswith("backbone.") and name not in tuned]:
            raise UserError(
                f"{start.path} lacks {random[0]} and {len(random) - 1} more, which would stay frozen at random "
                "values; use the config that made it, or train them with task=align"
            )
        if model.prompts is not None and "prompts.context" in missing:  # only now does the tower know its words
            model.prompts = model.fresh_prompts(config.prompt)
    if config.prompt.scale:
        backbone.log_scale.data.fill_(math.log(config.prompt.scale))
    return model


@torch.no_grad()
def cache_frozen(stage: Stage, model: Classifier, run: Run) -> None:
    """Run the frozen networks once: the encoder on augmented copies of each object, or SigLIP on its rendered views."""
    if isinstance(stage.train_set, CachedFeatures):
        stage.train_set.features.update(_frozen_features(stage.train_set, model, run))
    elif stage.objects.views is not None:
        stage.objects.views.update(_embedded_views(stage.objects, run))


def _frozen_features(train_set: CachedFeatures, model: Classifier, run: Run) -> list[tuple[int, np.ndarray]]:
    log.info(f"caching the frozen encoder's features of {train_set.count} augmented views of each object")
    copies = AugmentedCopies(train_set.objects, train_set.count)
    gather = partial(collate, centres=model.backbone.encoder.sampled_centres)

    def compute(batch: dict[str, Any]) -> dict[str, np.ndarray]:
        return {"rows": model.eval().frozen_features(batch["cloud"], batch.get("centres")).float().cpu().numpy()}

    own: list[tuple[int, np.ndarray]] = []
    for batch in EvaluationBatches(copies, gather, run.config, run.world, run.stop, CACHE_BATCH):
        if model.has_adapter:  # its input is too large for the disk
            rows = compute(batch)["rows"]
        else:
            key = digest([run.metadata["frozen_hash"], str(run.precision)], batch["cloud"].cpu().numpy())
            rows = cached("features", key, partial(compute, batch))["rows"]
        own += zip(batch["index"].tolist(), rows, strict=True)
    return run.world.concatenate(own)


def _embedded_views(objects: Objects, run: Run) -> list[tuple[int, np.ndarray]]:
    """They share their disk cache with the views that calibration looks at."""
    align = run.config.align
    log.info(f"embedding {align.views} rendered view(s) of {len(objects)} objects")
    viewing = TrustConfig(views=align.views, view_size=align.view_size, image_tower=align.image_tower)
    described = Described(Objects(objects.catalogue, objects.items, None), Describer(viewing, run.world.device))
    own: list[tuple[int, np.ndarray]] = []
    with torch.autocast(run.world.device.type, enabled=False):
        for batch in EvaluationBatches(described, collate, run.config, run.world, run.stop):
            own += zip(batch["index"].tolist(), [seen["views"].mean(0) for seen in batch["seen"]], strict=True)
    return run.world.concatenate(own)
