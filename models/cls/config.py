"""Settings of the classifier's models."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass
class EncoderConfig:
    name: Literal["pointnext", "pointbert", "pointnet2_ssg", "pointnet2_msg", "pointmlp"] = "pointnext"  # architecture
    width: int = 32  # channels of the first layer; for pointbert, of every token
    depth: int = 1  # blocks: in all for pointbert, in each stage for pointmlp and pointnext (0 gives PointNeXt-S)
    groups: int = 128  # centres picked by the first round of farthest point sampling
    neighbours: int = 16  # points in each group
    radius: float = 0.2  # of the first groups, in the unit ball (pointnet2, pointnext)
    stages: int = 3  # rounds of sampling (pointmlp, pointnext)
    stride: int = 4  # each further round keeps one centre in this many (pointmlp, pointnext)
    patch_width: int = 256  # channels of the network that embeds each group (pointbert)
    dropout: float = 0.0  # in the head; for pointbert, the drop-path rate of the last block
    normals: bool = False  # also see the surface's direction; it is estimated for clouds that have no normals
    height: bool = False  # also see each point's height above the lowest


@dataclass
class TextConfig:
    name: str = "own"  # own (CLIP's architecture, trained here or from ULIP), or a Hugging Face name or folder
    fallback: bool = False  # use the own tower, and say so, when the Hugging Face one cannot be loaded
    width: int = 128  # channels of the own tower
    depth: int = 2  # blocks of the own tower
    positions: int = 77  # longest sequence, in tokens; SigLIP pads to this, at most 64
    merges: int = 512  # byte-pair merges of the own tower; learned from the captions unless `vocabulary` is set
    vocabulary: str | None = None  # CLIP's bpe_simple_vocab_16e6.txt.gz or merges.txt; needed for a ULIP checkpoint


@dataclass
class ModelConfig:
    encoder: EncoderConfig = field(default_factory=EncoderConfig)  # the point encoder
    text: TextConfig = field(default_factory=TextConfig)  # the text tower
    points: int = 512  # points that the encoder sees of each object
    up: Literal["x", "y", "z"] = "y"  # the up axis of the encoder's input; data is turned to it
    unit_ball: bool = True  # centre each object and scale it into the unit ball
    embedding: int = 128  # width of the shared space; a Hugging Face tower brings its own
    normalize: bool = True  # cosine logits; false leaves the point embedding unnormalised, as PPT's code does
    template: str = "a 3d model of a {}"  # the sentence around a class name, for alignment and zero-shot use


@dataclass
class PromptConfig:
    tokens: int = 8  # learned context vectors
    position: Literal["front", "middle", "end"] = "end"  # where the class name stands among them
    init: str | None = None  # words to start the context from, in place of noise; they set its length
    per_class: bool = False  # add an offset of its own to each class's context
    adapter: Literal["none", "ffn", "block"] = "none"  # also tune the last block's feed-forward part, or all of it
    part_width: int = 64  # channels of the head that carries features back to every point (task=parts)
