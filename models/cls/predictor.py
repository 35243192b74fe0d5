"""Prediction on arrays, from a weights file alone."""

import copy
import dataclasses
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from tercet.common.errors import UserError
from tercet.models.geometry.axes import UP_AXES, turn_up
from tercet.models.geometry.strays import find_strays
from tercet.models.isolation import isolated

from .backbone import Backbone
from .classifier import Classifier
from .config import EncoderConfig, ModelConfig, PromptConfig, TextConfig, TrustConfig
from .descriptors import Describer
from .frozen import frozen_tensors
from .hub import ImageTower
from .parts import PartSegmenter
from .trust import PREFIX, Trust
from .views import ViewPreparer, build_preparer

UNKNOWN = "unknown"

log = logging.getLogger("tercet")


def restore(config: dict[str, Any], tensors: dict[str, Tensor], metadata: dict[str, Any], folder: Path) -> Classifier:
    """The model that a weights file in `folder` describes. `mode=zero_shot` in `config` leaves out what was tuned."""
    sizes, tensors = config["model"], {name: value for name, value in tensors.items() if not name.startswith(PREFIX)}
    sizes = {**sizes, "encoder": EncoderConfig(**sizes["encoder"]), "text": TextConfig(**sizes["text"])}
    backbone, names = Backbone(ModelConfig(**sizes), metadata.get("text_tower")), metadata.get("class_names", [])
    frozen, mode = frozen_tensors(folder, metadata), metadata.get("mode", "zero_shot")
    # The context's length is in the file, so the words it started from need not be looked up again.
    prompt = dataclasses.replace(
        PromptConfig(**config["prompt"]), init=None, tokens=len(tensors.get("prompts.context", [0]))
    )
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
        self.model, self.device = restore(config, tensors, metadata, folder).to(device), device
        self.config, self.votes = self.model.backbone.config, config["eval"]["votes"]
        self.preparer = build_preparer(self.config, device)
        self.trust = None if self.model.mode == "zero_shot" else Trust.restore(tensors, metadata)
        if (
            config.get("trust", {}).get("calibrate")
            and self.model.mode != "zero_shot"
            and "part_names" not in metadata
            and not self.trust
        ):
            log.warning(
                "these weights are not calibrated; a finished run's best.safetensors is, given enough val objects"
            )
        self.describer = describer_for(self.trust.needs if self.trust else None, device)
        # The number of points to draw from a mesh.
        self.pool = max(self.preparer.pool, self.describer.pool if self.trust else 0)
        self.known_names = metadata.get(
            "known_names", [] if self.config.text.name == "own" and not self.config.text.vocabulary else None
        )
        self.class_names: list[str] = metadata.get("class_names", [])
        self.up: str = config["data"]["up"] or metadata.get("data_up", "y")
        self.part_labels = np.array(metadata.get("part_labels", []))
        parts = (metadata.get(key, []) for key in ("part_categories", "part_labels", "part_names"))
        self.part_table = [(self.class_names[i], label, name) for i, label, name in zip(*parts, strict=True)]
        self._texts: dict[tuple[str, ...], Tensor] = {}
        self.defaults = config["predict"]
        if self.class_names or self.defaults["classes"]:
            self.check(self.defaults["classes"], self.defaults["category"])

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
        `embedding` says what objects are alike. `classes` may be names that were never trained, whose probabilities
        are not calibrated. A part model takes the object's `category` if it is known, and adds for each point (or for
        each of `onto`, such as a mesh's vertices) `parts`, an index into `part_names`, and `labels`, as the training
        files number the parts. `colors` [N, 3] are floats in 0..1 or uint8.
        """
        classes, category = classes or self.defaults["classes"], category or self.defaults["category"]
        self.check(classes, category)
        onto, up = points if onto is None else onto, up or self.up
        points, normals, colors, dropped = self._checked(points, normals, colors, up)
        result: dict[str, Any] = {"dropped": dropped}
        if isinstance(self.preparer, ViewPreparer):
            rows = torch.from_numpy(self.preparer(points, normals, colors)).to(self.device)
        else:
            pool, index = self.preparer(points, normals)
            rows = torch.from_numpy(pool[:, :6]).to(self.device)
        if isinstance(self.model, PartSegmenter):
            names, (by_category, parts) = self.class_names, self._parts(self.model, rows, category)
            shares, parts = by_category.cpu().numpy(), parts[cKDTree(points[index]).query(self._upright(onto, up))[1]]
            result |= {"parts": parts, "labels": self.part_labels[parts], "part_names": self.model.names}
        else:
            names, cloud = list(dict.fromkeys(classes or self.class_names)), rows[None, : self.preparer.points]
            shares = self.model.probabilities(cloud, self.text_embeddings(names), self.votes)[0].cpu().numpy()
            seen = {"features": self.model.backbone.encoder(cloud).cpu().numpy()}
            if self.trust and set(names) <= set(self.class_names):
                turned = (None if v is None else turn_up(v, self.preparer.up, "y") for v in (points, normals))
                seen |= self.describer(*turned, colors)  # type: ignore[arg-type, call-arg, misc]
                shares, result["novelty"] = self.trust.judge(shares, seen, [*map(self.class_names.index, names)])
            result["embedding"] = seen.get("views", seen["features"]).mean(0)
        top = [(names[i], float(shares[i])) for i in np.argsort(-shares, kind="stable")]
        unknown = top[0][1] < self.defaults.get("min_probability", 0) or result.get("novelty", 0) > 1
        result |= {"label": UNKNOWN if unknown else top[0][0], "probability": top[0][1]}
        return {**result, "top": top[: max(top_k or self.defaults["top_k"], 1)]}

    def _checked(self, points: Any, normals: Any, colors: Any, up: str) -> tuple[np.ndarray, Any, Any, int]:
        """The input upright and without strays, and the number of those."""
        points, normals = self._upright(points, up), None if normals is None else self._upright(normals, up)
        if normals is not None and len(normals) != len(points):
            raise UserError(f"there are {len(normals)} normals for {len(points)} points; give one a point, or none")
        if len(points) < 3 or not np.isfinite(points).all():
            raise UserError("needs at least 3 points, none of them NaN or infinite")
        if colors is not None:
            colors = np.asarray(colors) / (255 if np.asarray(colors).dtype == np.uint8 else 1)
            if colors.shape != points.shape or not 0 <= colors.min() <= colors.max() <= 1 + 1e-6:
                raise UserError("colors must be shaped like the points, as floats in 0..1 or as uint8")
        kept = ~find_strays(points)
        normals, colors = (None if values is None else values[kept] for values in (normals, colors))
        return points[kept], normals, colors, int((~kept).sum())

    def check(self, classes: list[str] | None, category: str | None) -> None:
        """Refuse options that no input could be named with."""
        if not isinstance(self.model, PartSegmenter):
            if category is not None or isinstance(classes, str):
                raise UserError("this model names whole objects: it takes a list of classes, and no predict.category")
            self.text_embeddings(list(dict.fromkeys(classes or self.class_names)))
        elif classes:
            raise UserError("a part model knows only the parts it was trained on; leave out predict.classes")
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
        if len(confidences) < 4:  # one upright plant or animal in five to ten looks likelier on its side
            return None
        gains = np.array(confidences) - np.array(confidences)[:, [self.up_candidates.index(self.up)]]
        gain, root = gains.mean(0), np.sqrt(len(gains))
        if gain.max() < max(0.05 + 0.25 / root, 2 * gains[:, gain.argmax()].std(ddof=1) / root):
            return None
        return f"the input looks as if {'xyz'[gain.argmax()]} were up, not {self.up}; if so, set data.up"

    @torch.no_grad()
    def text_embeddings(self, names: list[str]) -> Tensor:
        if not names:
            raise UserError("these weights name no classes; give some with predict.classes=[chair,table]")
        if tuple(names) not in self._texts:
            if (
                self.known_names is not None
                and not isinstance(self.model, PartSegmenter)
                and (new := set(names) - {*self.known_names, *self.class_names})
            ):
                log.warning(
                    f"this model has learned only its own classes, so what it says of {', '.join(sorted(new))} is "
                    "little better than chance; use --config cls/open for new names"
                )
            self._texts[tuple(names)] = self.model.text_embeddings(names)
        return self._texts[tuple(names)]

    def _parts(self, model: PartSegmenter, rows: Tensor, category: str | None) -> tuple[Tensor, np.ndarray]:
        """Each category's share of the points' probability, and each row's part within the winning category."""
        count = self.config.points
        passes = torch.arange(-(-len(rows) // count) * count, device=rows.device).view(-1, count) % len(rows)
        logits = model.part_logits(rows[passes], self.text_embeddings(model.names)).flatten(0, 1)[: len(rows)]
        shares = logits.new_zeros(len(self.class_names))
        if category is None:
            shares.index_add_(0, model.get_buffer("part_categories"), logits.softmax(-1).mean(0))
        else:
            shares[self.class_names.index(category)] = 1
        return shares, model.within(logits[None], shares.argmax()[None])[0].argmax(-1).cpu().numpy()

    def _upright(self, vectors: np.ndarray, up: str) -> np.ndarray:
        vectors = np.array(vectors, np.float64)
        if vectors.ndim != 2 or vectors.shape[1] != 3 or up not in UP_AXES:
            raise UserError(
                f"expected an array [N, 3] and an up axis such as y or -y, not {list(vectors.shape)} and {up!r}"
            )
        return turn_up(vectors, up, self.preparer.up)
