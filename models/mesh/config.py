"""Settings of the mesh model, of its loss and of prediction."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tercet.common.errors import UserError
from tercet.models.geometry.texture.transfer import check_size


def require_at_least(section: str, config: Any, least: float, *keys: str) -> None:
    for key in keys:
        value = getattr(config, key)
        if value is not None and value < least:
            raise UserError(f"{section}.{key} is {value}, but must be at least {least}")


def require_heads(section: str, width: int, heads: int) -> None:
    if heads < 1 or width < 1 or width % (4 * heads):
        raise UserError(f"{section}.width ({width}) must be a multiple of 4 x {section}.heads ({heads})")


@dataclass
class EncoderConfig:
    points: int = 256  # input points that the latent is made from
    normals: bool = True  # use their normals, where the input has them
    width: int = 64  # of the cross-attention
    heads: int = 4  # its heads
    latents: int = 8  # vectors in the latent
    latent_width: int = 16  # numbers in each
    noise: float = 0.0  # added to the latent in training, so that the decoder bears a flow's errors
    kind: Literal["light", "vecset"] = "light"  # of the point encoder; vecset is EdgeRunner's
    tower: str = "builtin"  # image encoder: builtin, or a frozen Hugging Face DINOv2, SigLIP or CLIP by name

    def __post_init__(self) -> None:
        require_at_least("model.encoder", self, 1, "points", "latents", "latent_width")
        require_heads("model.encoder", self.width, self.heads)


@dataclass
class FlowConfig:
    width: int = 128  # of the flow transformer
    depth: int = 3  # its blocks
    heads: int = 4  # its heads
    image_dropout: float = 0.1  # share of samples trained without their image, for guidance
    kind: Literal["flow", "diffusion"] = "flow"  # a rectified flow, or EdgeRunner's diffusion transformer
    draws: int = 4  # noise levels trained on each sample

    def __post_init__(self) -> None:
        require_at_least("model.flow", self, 1, "depth", "draws")
        require_heads("model.flow", self.width, self.heads)


@dataclass
class ModelConfig:
    decoder: Literal["face", "token"] = "face"  # one pass a face, or one a token as published
    condition: Literal["point", "image", "flow", "none"] = "point"  # flow: image -> latent of a trained point model
    local: bool = True  # let the face decoder see the input points near each step (condition point only)
    width: int = 128  # of the decoder
    depth: int = 3  # its blocks
    heads: int = 4  # its heads
    head_width: int = 96  # of the face decoder's small heads
    dropout: float = 0.0  # in the decoder's blocks
    positions: Literal["rotary", "learned"] = "rotary"  # rotary positions bind no length
    max_positions: int = 8192  # rows of the learned table
    window: int = 0  # steps that attention looks back, besides the condition; 0 is all
    count_dropout: float = 0.5  # share of samples trained without their face count
    count_edges: list[int] = field(default_factory=list)  # the most faces of each bucket; default: each doubling
    max_regions: int = 700  # flat regions into which an input cloud is divided, at most
    outline_bins: int = 0  # side of a coarse voxel outline learned from the latent, which ranks results; 0 is off
    checkpointing: bool = False  # recompute blocks in the backward pass, to save memory
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    flow: FlowConfig = field(default_factory=FlowConfig)

    def __post_init__(self) -> None:
        require_at_least("model", self, 1, "depth", "head_width", "max_positions", "max_regions")
        require_at_least("model", self, 0, "window", "outline_bins")
        require_heads("model", self.width, self.heads)
        if len(self.count_edges) > 16 or self.count_edges != sorted(self.count_edges):
            raise UserError(f"model.count_edges is {self.count_edges}, but must be up to 16 ascending numbers")
        for key in ("dropout", "count_dropout"):
            if not 0 <= getattr(self, key) <= 1:
                raise UserError(f"model.{key} is {getattr(self, key)}, but must be between 0 and 1")

    @property
    def sees_surface(self) -> bool:
        return self.local and self.decoder == "face" and self.condition == "point"

    @property
    def takes_images(self) -> bool:
        return self.condition in ("image", "flow")


@dataclass
class LossConfig:
    ce: float | list[int | float] = 1.0  # weight of the cross-entropy; a number or [start, v0, v1, end]
    kl: float | list[int | float] = 1e-5  # of half the latent's squared length
    outline: float | list[int | float] = 1.0  # of the coarse outline, if model.outline_bins is set
    flow: float | list[int | float] = 1.0  # of the flow's squared error
    occupancy: float | list[int | float] = 1.0  # of the completion's cross-entropy


@dataclass
class PredictConfig:
    faces: int | None = None  # face budget: the result has at most this many
    max_faces: int = 2000  # where generation is cut off, if there is no budget
    candidates: int = 8  # meshes drawn for each input; the closest is kept
    greedy: bool = True  # the first candidate takes the likeliest choice at every step
    temperature: float = 0.7  # of the other candidates; 0 is greedy
    top_k: int = 10  # sample among this many choices; 0 is all
    top_p: float = 1.0  # and among those that hold this share of the probability
    guided: bool = True  # prefer faces that lie on the input, and go on while it is uncovered
    uncovered: float = 0.01  # share of the input points that may stay uncovered
    clean: bool = True  # false gives the decoder's output untouched: nothing is closed, fitted or replaced
    warn_distance: float = 0.01  # warn when the result is further from its input, as a share of the diagonal
    guidance: float = 1.5  # classifier-free guidance of the flow; 1 is none
    flow_steps: int = 16  # integration steps of the flow
    start: str | None = None  # a partial mesh, in the input's coordinates, to continue from
    count: int = 4  # meshes to make when the model has no condition
    format: Literal["obj", "glb", "ply", "stl"] = "obj"  # of the files written
    closed: bool | Literal["auto"] = "auto"  # make a sound solid; auto does so unless the input is a sheet or terrain
    quads: bool = False  # quads in OBJ and PLY, with edge loops on smooth shapes; a budget counts triangles
    route: Literal["auto", "decoder", "classical"] = "auto"  # what makes the mesh; auto keeps the closer result
    completion: str | None = (
        "pretrained"  # the run of mesh/complete that guesses what a scan does not show; null for none
    )
    parts: Literal["auto", "keep", "merge"] = "auto"  # keep an input's objects, UVs and materials, or make one solid
    texture: int | None = (
        None  # side in pixels, 64 to 8192, of maps baked anew; 0 for none; default: as the input needs
    )
    lods: list[int] = field(default_factory=list)  # face budgets of further levels, written as <stem>.lod<budget>
    precision: Literal["auto", "fp32"] = "auto"  # of a transformer that generates on a GPU; auto takes bf16 if it can

    def __post_init__(self) -> None:
        require_at_least("predict", self, 1, "faces", "max_faces", "candidates", "flow_steps", "count")
        require_at_least("predict", self, 0, "temperature", "top_k", "uncovered")
        if not self.clean and (self.closed is True or self.route == "classical"):
            asked = "predict.closed=true" if self.closed is True else "predict.route=classical"
            raise UserError(f"predict.clean=false leaves the decoder's output untouched, so it cannot go with {asked}")
        if self.closed is True and (self.faces or 4) < 4:
            raise UserError(f"predict.faces is {self.faces}, but a closed mesh has at least 4")
        if self.quads and self.format not in ("obj", "ply"):
            raise UserError(f"a {self.format} file holds no quads; with predict.quads, set predict.format=obj or ply")
        if self.texture:
            check_size(self.texture, "predict.texture")
        if self.texture and self.format == "stl":
            raise UserError("an stl file holds no colour; with predict.texture, set predict.format=glb, obj or ply")
        if len(set(self.lods)) < len(self.lods) or len(self.lods) > 16 or min(self.lods, default=4) < 4:
            raise UserError(f"predict.lods is {self.lods}, but must be up to 16 different budgets of 4 faces or more")
        if not 0 < self.top_p <= 1:
            raise UserError(f"predict.top_p is {self.top_p}, but must be above 0 and at most 1")
        if self.parts == "keep" and self.wants_one_mesh:
            raise UserError(f"{self.wants_one_mesh} makes one new mesh, so it cannot go with predict.parts=keep")

    @property
    def wants_one_mesh(self) -> str | None:
        """The setting that rules out keeping an input's parts, if any does."""
        settings = {
            "predict.closed=true": self.closed is True,
            "predict.route=decoder": self.route == "decoder",
            "predict.clean=false": not self.clean,
            "predict.start": self.start is not None,
        }
        return next((name for name, is_set in settings.items() if is_set), None)


@dataclass
class EvalConfig:
    mode: Literal["loss", "generate", "none"] = "loss"  # generate also makes meshes and measures them
    limit: int | None = None  # evaluate a fixed random choice of this many meshes
    training_limit: int | None = 100  # the same, for the evaluations during training
    pictures: int = 4  # meshes generated for samples/ and the report
    shuffle: bool = False  # give each mesh the input of another, as a control

    def __post_init__(self) -> None:
        require_at_least("eval", self, 1, "limit", "training_limit")
        require_at_least("eval", self, 0, "pictures")
