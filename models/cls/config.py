"""Settings of the classifier's models."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tercet.common.errors import UserError


def _require_views(section: str, views: int, least: int, size: int) -> None:
    if views < least or size < 16 or size % 16:
        raise UserError(f"{section}.views must be at least {least}, and {section}.view_size a multiple of 16")


@dataclass
class EncoderConfig:
    name: str = "pointnext"  # or pointbert, pointnet2_ssg, pointnet2_msg, pointmlp; views is SigLIP on rendered views
    width: int = 32  # channels of the first layer; for pointbert, of every token
    depth: int = 1  # blocks: in all for pointbert, in each stage for pointmlp and pointnext (0 gives PointNeXt-S)
    groups: int = 128  # centres picked by the first round of farthest point sampling
    neighbours: int = 16  # points in each group
    radius: float = 0.2  # of the first groups, in the unit ball (pointnet2, pointnext)
    stages: int = 3  # rounds of sampling (pointmlp, pointnext)
    stride: int = 4  # each further round keeps one centre in this many (pointmlp, pointnext)
    patch_width: int = 256  # channels of the network that embeds each group (pointbert)
    dropout: float = 0.0  # in the head; for pointbert, the drop-path rate of the last block
    norm: Literal["batch", "layer"] = "batch"  # layer makes an object's features independent of its batch
    normals: bool = False  # also see the surface's direction; it is estimated for clouds that have no normals
    height: bool = False  # also see each point's height above the lowest
    views: int = 3  # rendered of each object (views)
    view_size: int = 224  # their side in pixels, a multiple of 16 (views)

    def __post_init__(self) -> None:
        _require_views("model.encoder", self.views, 1, self.view_size)


@dataclass
class TextConfig:
    name: str = "own"  # own (CLIP's architecture, trained here or from ULIP), or a Hugging Face name or folder
    fallback: bool = False  # use the own tower, and say so, when the Hugging Face one cannot be loaded
    width: int = 128  # channels of the own tower
    depth: int = 2  # blocks of the own tower
    positions: int = 77  # longest sequence, in tokens; SigLIP pads to this, at most 64
    merges: int = 512  # byte-pair merges of the own tower; learned from the captions unless `vocabulary` is set
    vocabulary: str | None = None  # CLIP's bpe_simple_vocab_16e6.txt.gz or merges.txt; needed for a ULIP checkpoint
    words: list[str] = field(default_factory=list)  # names whose embeddings are stored, and then need no tower


@dataclass
class ModelConfig:
    encoder: EncoderConfig = field(default_factory=EncoderConfig)  # the point encoder
    text: TextConfig = field(default_factory=TextConfig)  # the text tower
    checkpointing: bool = False  # recompute the encoder's activations in the backward pass, to save memory
    points: int = 512  # points that the encoder sees of each object
    up: Literal["x", "y", "z"] = "y"  # the up axis of the encoder's input; data is turned to it
    unit_ball: bool = True  # centre each object and scale it into the unit ball
    embedding: int = 128  # width of the shared space; a Hugging Face tower brings its own
    normalize: bool = True  # cosine logits; false leaves the point embedding unnormalised, as PPT's code does
    template: str = "a {}."  # the sentence around a class name, for alignment and zero-shot use


@dataclass
class PromptConfig:
    tokens: int = 8  # learned context vectors
    ppt_file: str | None = None  # prompts that PPT's own code saved, for eval and predict on ULIP's --weights
    position: Literal["front", "middle", "end"] = "end"  # where the class name stands among them
    init: str | None = None  # words to start the context from, in place of noise; they set its length
    per_class: bool = False  # add an offset of its own to each class's context
    anchor: float = 0.0  # pull towards the template's embeddings, divided by the objects a class has; for few shots
    scale: float | None = None  # logit scale while tuning, 1 to 100; default: the one that alignment learned
    adapter: Literal["none", "linear", "ffn", "block"] = "none"  # also tune the last block's last layer, MLP, or all
    fresh_adapter: bool = False  # start those layers from noise, as PPT does, and not from the encoder's weights
    training_mode: bool = False  # the frozen encoder drops paths and renews BatchNorm's statistics, as in PPT
    part_head: Literal["light", "propagation"] = "light"  # propagation is PPT's, and is told each object's class
    balance_parts: bool = True  # the points of an object's small parts weigh more in the loss
    part_width: int = 64  # channels of the head that carries features back to every point (task=parts)
    cached_views: int = 8  # augmented views of each object whose frozen features are kept; 0 runs the encoder always
    cache_gb: float = 2.0  # memory for them in each process; fewer views are kept if they do not fit
    linear: float = 0.0  # add a linear term on the encoder's features to the logits; its rate is this times optim.lr

    def __post_init__(self) -> None:
        if self.tokens < 1 or min(self.cached_views, self.cache_gb) < 0:
            raise UserError("prompt.tokens must be at least 1, and prompt.cached_views and prompt.cache_gb 0 or more")
        if self.anchor < 0 or not (self.scale is None or 1 <= self.scale <= 100):
            raise UserError("prompt.anchor must be 0 or more, and prompt.scale from 1 to 100")

    def shape(self) -> dict[str, Any]:
        """The settings that must not change within a run."""
        return {key: value for key, value in vars(self).items() if not key.startswith(("cache", "anchor", "ppt_file"))}


@dataclass
class AlignConfig:
    start: str | None = None  # weights whose encoder it starts from, if that has the same model.encoder settings
    epochs: int = 20  # of the alignment that precedes tuning without --weights; 0 tunes on `start` as it is
    max_steps: int | None = None  # caps its length, as train.max_steps also does
    lr: float | None = None  # its peak learning rate; default: optim.lr
    text_lr_scale: float = 0.1  # the own text tower learns this much slower, or all its sentences fall together
    name_weight: float | list[int | float] = 1.0  # of the loss against all class names
    caption_weight: float | list[int | float] = 1.0  # of the contrastive loss with captions
    view_weight: float | list[int | float] = 1.0  # of the contrastive loss with rendered views
    word_weight: float | list[int | float] = 1.0  # of the loss on which of model.text.words the views look like
    views: int = 0  # rendered views of each object, unlabelled ones too; 0 uses none
    view_size: int = 224  # their side in pixels, a multiple of 16
    image_tower: str = "google/siglip-base-patch16-224"  # the SigLIP model that embeds them

    def __post_init__(self) -> None:
        if any(value is not None and value <= 0 for value in (self.max_steps, self.lr)):
            raise UserError("align.max_steps and align.lr must be above 0")
        if self.epochs < (0 if self.start else 1):
            raise UserError(f"align.epochs is {self.epochs}, but must be above 0, or 0 with an align.start")
        if self.text_lr_scale < 0:
            raise UserError("align.text_lr_scale must be 0 or more")
        _require_views("align", self.views, 0, self.view_size)


@dataclass
class TrustConfig:
    calibrate: bool = True  # after tuning, fit probabilities, probes and a limit of novelty on the val split
    size: bool = False  # a probe may use absolute size, if validation says that it helps; for files in one unit
    color: bool = True  # a probe may use colour, likewise
    views: int = 0  # and this many rendered views, which `predict` then needs the image tower for
    view_size: int = 128  # their side in pixels, a multiple of 16
    image_tower: str = "google/siglip-base-patch16-224"  # the SigLIP model that embeds them
    novelty: float = 0.02  # an object is `unknown` if it is further from training than all but this share of val

    def __post_init__(self) -> None:
        _require_views("trust", self.views, 0, self.view_size)


@dataclass
class EvalConfig:
    mode: Literal["score", "none"] = "score"  # none turns evaluation during training off
    votes: int = 1  # average over this many quarter turns of an object; 5 to 8 add their mirror images
    scan_views: int = 0  # score simulated scans of the meshes, from this many sides; 0 scores them as they are
    best_parts_by: Literal["instance_miou", "class_miou"] = "instance_miou"  # what chooses a part model's best weights
    watch_test: bool = False  # also score the test split at each evaluation, for PPT's best-epoch figure; no choice


@dataclass
class PredictConfig:
    top_k: int = 5  # classes listed for each file
    classes: list[str] | str | None = None  # names to choose among, trained or new: a list, or a file with one a line
    category: str | None = None  # for parts: the objects' class, if it is known
    min_probability: float = 0.4  # under this, the label is `unknown`
