"""Prediction on arrays, from a weights file alone."""

import copy
import logging
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from tercet.common.config import from_dict
from tercet.common.errors import UserError
from tercet.models.geometry.axes import UP_AXES, turn_up
from tercet.models.geometry.strays import find_strays
from tercet.models.isolation import isolated

from .backbone import Backbone
from .classifier import Classifier
from .config import ModelConfig, PromptConfig, TrustConfig
from .descriptors import Describer
from .frozen import frozen_tensors
from .hub import ImageTower
from .parts import PartSegmenter
from .prepare import Preparer
from .propagation import PropagationHead
from .trust import PREFIX, Trust
from .views import ViewPreparer, build_preparer

UNKNOWN = "unknown"
FEWEST_FOR_UP_AXIS = 4  # inputs: one upright plant or animal in five to ten looks likelier on its side

log = logging.getLogger("tercet")


def restore(config: dict[str, Any], tensors: dict[str, Tensor], metadata: dict[str, Any], folder: Path) -> Classifier:
    """The model that a weights file in `folder` describes. `mode=zero_shot` in `config` leaves out what was tuned."""
    tensors = {name: value for name, value in tensors.items() if not name.startswith(PREFIX)}
    backbone = Backbone(from_dict(ModelConfig, config["model"]), metadata.get("text_tower"))
    names = metadata.get("class_names", [])
    mode = metadata.get("mode", "zero_shot")
    frozen = frozen_tensors(folder, metadata)
    # The context's length is in the file, so the words it started from need not be looked up again.
    tokens = len(tensors["prompts.context"]) if "prompts.context" in tensors else 1
    prompt = PromptConfig(**config["prompt"] | {"init": None, "tokens": tokens})
    if mode == "zero_shot" or config["mode"] == "zero_shot":
        model = Classifier(backbone, names, "zero_shot")
        tensors = {name: value for name, value in (frozen or tensors).items() if not name.startswith("view_head.")}
    elif "part_names" in metadata:
        model = PartSegmenter(backbone, metadata["part_names"], metadata["part_categories"], mode, prompt)
    else:
        model = Classifier(backbone, names, mode, prompt)
    try:
        model.load_state_dict({"class_embeddings": model.get_buffer("class_embeddings"), **frozen, **tensors})
    except RuntimeError as error:
        cause = " ".join(str(error).split()[5:45])
        raise UserError(f"the weights in {folder} do not fit the model and prompt settings ({cause} ...)") from None
    return model.eval()


def describer_for(config: TrustConfig | None, device: torch.device | str) -> Describer:
    """With rendered views if they are asked for and the image tower can be had."""
    try:
        if config and config.views:
            ImageTower(config.image_tower)
            return Describer(config, device)
    except UserError as error:
        log.warning(f"doing without rendered views, which is less accurate: {error}")
    return Describer()


class Cloud(NamedTuple):
    points: np.ndarray  # [N, 3], with the model's up axis
    normals: np.ndarray | None
    colors: np.ndarray | None  # [N, 3] in 0..1


class Predictor:
    """`folder` is the one that holds the weights file: a tuned run keeps its frozen part there."""

    def __init__(
        self,
        config: dict[str, Any],
        tensors: dict[str, Tensor],
        metadata: dict[str, Any],
        device: torch.device | str,
        folder: Path,
    ) -> None:
        self.model = restore(config, tensors, metadata, folder).to(device)
        self.device = device
        self.config = self.model.backbone.config
        self.votes = config["eval"]["votes"]
        self.defaults = config["predict"]
        self.up: str = config["data"]["up"] or metadata.get("data_up", "y")
        self.preparer = build_preparer(self.config, device)

        tuned = self.model.mode != "zero_shot"
        self.trust = Trust.restore(tensors, metadata) if tuned else None
        if tuned and config["trust"]["calibrate"] and not self.trust and not isinstance(self.model, PartSegmenter):
            log.warning(
                "these weights are not calibrated; a finished run's best.safetensors is, given enough val objects"
            )
        self.describer = describer_for(self.trust.needs if self.trust else None, device)
        self.pool = max(self.preparer.pool, self.describer.pool if self.trust else 0)  # points to draw from a mesh

        self.class_names: list[str] = metadata.get("class_names") or self.config.text.words
        learned_here = self.config.text.name == "own" and not self.config.text.vocabulary
        self.known_names = metadata.get("known_names", [] if learned_here else None)  # None is any name
        self.part_labels = np.array(metadata.get("part_labels", []))
        parts = (metadata.get(key, []) for key in ("part_categories", "part_labels", "part_names"))
        self.part_table = [(self.class_names[i], label, name) for i, label, name in zip(*parts, strict=True)]
        self._texts: dict[tuple[str, ...], Tensor] = {}
        if self.defaults["classes"] or self.defaults["category"] or (self.class_names and not self.part_table):
            self.check(self.defaults["classes"] or None, self.defaults["category"])

    @isolated
    @torch.no_grad()
    def predict(
        self,
        points: np.ndarray,
        normals: np.ndarray | None = None,
        *,
        up: str | None = None,
        classes: list[str] | None = None,
        top_k: int | None = None,
        category: str | None = None,
        onto: np.ndarray | None = None,
        colors: np.ndarray | None = None,
    ) -> dict[str, Any]:
        """Name the object whose surface `points` [N, 3] lie on. The options default to the run's settings.

        Returns `label`, `probability`, `top`, a list of (name, probability), and `dropped`, the number of stray points
        that were left out. The label is "unknown" under `predict.min_probability`, or if `novelty` is above 1.
        `unit_factor` is what its lengths were multiplied by to be in the training files' unit, where size counts.
        `embedding` says what objects are alike. `classes` may be names that were never trained, whose probabilities
        are not calibrated. A part model takes the object's `category` if it is known, and adds for each point (or for
        each of `onto`, such as a mesh's vertices) `parts`, an index into `part_names`, and `labels`, as the training
        files number the parts. `colors` [N, 3] are floats in 0..1 or uint8.
        """
        if classes is None or not len(classes):
            classes = self.defaults["classes"] or None
        category = category or self.defaults["category"]
        self.check(classes, category)
        up = up or self.up
        cloud, dropped = self._checked(points, normals, colors, up)

        result: dict[str, Any] = {"dropped": dropped}
        if isinstance(self.model, PartSegmenter):
            names = self.class_names
            targets = self._upright(points if onto is None else onto, up)
            shares, parts = self._parts(self.model, cloud, targets, category)
            result |= {"parts": parts, "labels": self.part_labels[parts], "part_names": self.model.names}
        else:
            names = list(dict.fromkeys(self.class_names if classes is None else map(str, classes)))
            shares, findings = self._name(cloud, names)
            result |= findings

        ranking = [(names[i], float(shares[i])) for i in np.argsort(-shares, kind="stable")]
        guess, probability = ranking[0]
        unknown = probability < self.defaults["min_probability"] or result.get("novelty", 0) > 1
        top = ranking[: max(top_k or self.defaults["top_k"], 1)]
        return result | {"label": UNKNOWN if unknown else guess, "probability": probability, "top": top}

    def _name(self, cloud: Cloud, names: list[str]) -> tuple[np.ndarray, dict[str, Any]]:
        """Each name's probability, and what else is known of the object."""
        if isinstance(self.preparer, ViewPreparer):
            rows = self.preparer(*cloud)
        else:
            rows = self.preparer(cloud.points, cloud.normals)[0][: self.preparer.points, :6]
        batch = torch.from_numpy(rows).to(self.device)[None]
        shares = self.model.probabilities(batch, self.text_embeddings(names), self.votes)[0].cpu().numpy()
        seen = {"features": self.model.backbone.encoder(batch).cpu().numpy()}
        findings: dict[str, Any] = {}
        if self.trust and set(names) <= set(self.class_names):
            normals = None if cloud.normals is None else turn_up(cloud.normals, self.preparer.up, "y")
            seen |= self.describer(turn_up(cloud.points, self.preparer.up, "y"), normals, cloud.colors)
            shares, findings["novelty"] = self.trust.judge(shares, seen, [*map(self.class_names.index, names)])
            findings["unit_factor"] = self.trust.unit_factor(seen)
        return shares, findings | {"embedding": seen.get("views", seen["features"]).mean(0)}

    def _checked(self, points: Any, normals: Any, colors: Any, up: str) -> tuple[Cloud, int]:
        """The input upright and without strays, and the number of those."""
        points = self._upright(points, up)
        if len(points) < 3 or not np.isfinite(points).all():
            raise UserError("needs at least 3 points, none of them NaN or infinite")
        kept = ~find_strays(points)
        if normals is not None:
            normals = self._upright(normals, up)
            if len(normals) != len(points):
                raise UserError(f"there are {len(normals)} normals for {len(points)} points; give one a point, or none")
            normals = normals[kept]
        if colors is not None:
            colors = np.asarray(colors) / (255 if np.asarray(colors).dtype == np.uint8 else 1)
            if colors.shape != points.shape or not 0 <= colors.min() <= colors.max() <= 1 + 1e-6:
                raise UserError("colors must be shaped like the points, as floats in 0..1 or as uint8")
            colors = colors[kept]
        return Cloud(points[kept], normals, colors), int((~kept).sum())

    def check(self, classes: list[str] | None, category: str | None) -> None:
        """Refuse options that no input could be named with."""
        if not isinstance(self.model, PartSegmenter):
            if category is not None or isinstance(classes, str):
                raise UserError("this model names whole objects: it takes a list of classes, and no predict.category")
            self.text_embeddings(list(dict.fromkeys(self.class_names if classes is None else map(str, classes))))
        elif classes is not None:
            raise UserError("a part model knows only the parts it was trained on; leave out predict.classes")
        elif category is None and isinstance(self.model.head, PropagationHead):
            raise UserError(
                f"this model is told each object's class; set predict.category to one of {', '.join(self.class_names)}"
            )
        elif category is not None and category not in self.class_names:
            raise UserError(f"predict.category is {category!r}; choose from {', '.join(self.class_names)}")

    @property
    def up_candidates(self) -> list[str]:
        """x, y and z, with the stated axis in its own sign."""
        return [self.up if axis == self.up[-1] else axis for axis in "xyz"]

    def confidence_by_up_axis(self, points: np.ndarray, normals: np.ndarray | None) -> list[float]:
        """The network's top probability if x, y or z is taken to be up. Rendered views need no such check."""
        if isinstance(self.preparer, ViewPreparer):
            return []
        plain = copy.copy(self)
        plain.trust = None
        return [plain.predict(points, normals, up=up, onto=points[:1])["probability"] for up in self.up_candidates]

    def up_axis_warning(self, confidences: list[list[float]]) -> str | None:
        """A warning if the model is clearly surer of these inputs with another axis up."""
        if len(confidences) < FEWEST_FOR_UP_AXIS:
            return None
        gains = np.array(confidences) - np.array(confidences)[:, [self.up_candidates.index(self.up)]]  # [inputs, axes]
        best = gains.mean(0).argmax()
        standard_error = gains[:, best].std(ddof=1) / np.sqrt(len(gains))
        least_gain = 0.05 + 0.25 / np.sqrt(len(gains))  # in probability; a few inputs can agree by chance
        if gains[:, best].mean() < max(least_gain, 2 * standard_error):
            return None
        return f"the input looks as if {'xyz'[best]} were up, not {self.up}; if so, set data.up"

    @torch.no_grad()
    def text_embeddings(self, names: list[str]) -> Tensor:
        if not names:
            raise UserError("these weights name no classes; give some with predict.classes=[chair,table]")
        if tuple(names) not in self._texts:
            knows_any = self.known_names is None or isinstance(self.model, PartSegmenter)
            if not knows_any and (new := set(names) - {*(self.known_names or []), *self.class_names}):
                log.warning(
                    f"this model has learned only its own classes, so what it says of {', '.join(sorted(new))} is "
                    "little better than chance; use --config cls/open for new names"
                )
            self._texts[tuple(names)] = self.model.text_embeddings(names)
        return self._texts[tuple(names)]

    def _parts(
        self, model: PartSegmenter, cloud: Cloud, targets: np.ndarray, category: str | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each category's probability, and the part of each of `targets` within the winning category."""
        assert isinstance(self.preparer, Preparer)
        pool, index = self.preparer(cloud.points, cloud.normals)
        rows = torch.from_numpy(pool[:, :6]).to(self.device)
        count = self.config.points
        passes = torch.arange(math.ceil(len(rows) / count) * count, device=rows.device).view(-1, count) % len(rows)
        given = None
        if category is not None:
            given = torch.full((len(passes),), self.class_names.index(category), device=self.device)
        logits = model.part_logits(rows[passes], self.text_embeddings(model.names), categories=given)
        logits = logits.flatten(0, 1)[: len(rows)]
        shares = logits.new_zeros(len(self.class_names))
        if category is None:
            shares.index_add_(0, model.get_buffer("part_categories"), logits.softmax(-1).mean(0))
        else:
            shares[self.class_names.index(category)] = 1
        parts = model.within(logits[None], shares.argmax()[None])[0].argmax(-1).cpu().numpy()
        return shares.cpu().numpy(), parts[cKDTree(cloud.points[index]).query(targets)[1]]

    def _upright(self, vectors: np.ndarray, up: str) -> np.ndarray:
        vectors = np.array(vectors, np.float64)
        if vectors.ndim != 2 or vectors.shape[1] != 3 or up not in UP_AXES:
            raise UserError(f"expected an array [N, 3] and an up axis such as z, not {list(vectors.shape)} and {up!r}")
        return turn_up(vectors, up, self.preparer.up)
