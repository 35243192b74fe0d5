"""How far an answer can be trusted. After tuning, all of this is fitted on the validation split.

The probability of a class is a softmax over a weighted sum: the network's log-probabilities, and the scores of those
probes that made validation clearly better. Fitting the weights is also the calibration.
"""

import logging
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from .config import TextConfig, TrustConfig
from .descriptors import longest_side, rescaled
from .hub import HubTower
from .metrics import Outcome, outcome_of
from .probes import Probe
from .prompts import spoken

PREFIX = "trust."  # of its tensors in a weights file
# Standard errors by which a probe must lower the validation loss. Size and colour often say more of who made a file
# than of what it shows, so more is asked of them.
EVIDENCE = {"views": 1.0, "shape": 1.0, "size": 2.0, "color": 2.0}
LEAST_GAIN = 1e-4  # in nats, for a val split without any spread
NAME_WEIGHT = 4  # of a view's cosine with a class's name, beside a probe's scores of about 0 to 1
# By which an object's lengths may be multiplied to be in the training files' unit, the likeliest mix-up first.
UNIT_FACTORS = (1e-3, 1e3, 1e-2, 1e2, 0.1, 10.0, 0.0254, 1 / 0.0254)
SIZE_LEEWAY = 2  # times larger or smaller than every training object, beyond which the unit is taken to be another
NOVELTY_LEEWAY = 1.1  # times the furthest val object, where val is too small for a quantile
Seen = dict[str, np.ndarray]

log = logging.getLogger("tercet")


@dataclass
class Trust:
    probes: dict[str, Probe]
    mixes: list[dict[str, float]]  # weights by source; the last mix does without rendered views
    limits: dict[str, float]  # of novelty, by the features that it is measured in
    config: TrustConfig

    @classmethod
    def fit(cls, train: list[Outcome], val: list[Outcome], config: TrustConfig, classes: list[str]) -> "Trust":
        allowed = {"views": "views" in val[0].seen, "shape": True, "size": config.size, "color": config.color}
        names = ["features", *(name for name in EVIDENCE if allowed[name])]
        probes = fit_probes([(one.label, one.seen) for one in train], names, len(classes))
        if "views" in probes:
            probes["views"] = _with_names(probes["views"], classes, config.image_tower, val)
        sources = {"network": np.log(np.array([outcome.shares for outcome in val]).clip(1e-12))}
        for name in EVIDENCE:
            if name in probes:
                sources[name] = np.array([probes[name].scores(one.seen[name]) for one in val])
        mixes = [_choose_mix(sources, val)]
        if "views" in mixes[0]:
            mixes.append(_choose_mix({name: rows for name, rows in sources.items() if name != "views"}, val))
        spaces = ["features", "shape", "views"] if "views" in mixes[0] else ["features", "shape"]
        limits = {
            name: _novelty_limit([probes[name].novelty(one.seen[name]) for one in val], config.novelty / len(spaces))
            for name in spaces
        }
        used = {name: probe for name, probe in probes.items() if name in limits or any(name in mix for mix in mixes)}
        log.info(f"calibrated on the val split; weights: {', '.join(f'{k} {v:.2f}' for k, v in mixes[0].items())}")
        return cls(used, mixes, limits, config)

    @property
    def needs(self) -> TrustConfig:
        """What to describe a new object with."""
        return replace(self.config, views=self.config.views if "views" in self.probes else 0)

    def unit_factor(self, seen: Seen) -> float:
        """1, unless the object's size counts and is far from any trained one. Then the factor that makes it fit."""
        if "size" not in self.probes:
            return 1.0
        probe = self.probes["size"]
        trained = longest_side(probe.centres / probe.scale + probe.mean)
        size = longest_side(seen["size"]).item()
        fitting = [
            k for k in (1.0, *UNIT_FACTORS) if trained.min() / SIZE_LEEWAY < k * size < trained.max() * SIZE_LEEWAY
        ]
        if not fitting or 1.0 in fitting:
            return 1.0
        if fitting[0] in UNIT_FACTORS[:2]:  # millimetres and metres
            return fitting[0]
        return min(fitting, key=lambda factor: probe.novelty(rescaled(seen["size"], factor)))

    def judge(self, shares: np.ndarray, seen: Seen, classes: list[int] | None = None) -> tuple[np.ndarray, float]:
        """Probabilities from the network's, and the novelty: above 1, the object is unlike any that was trained on.

        `classes` are the trained ones that `shares` are of, if not all.
        """
        mix = self.mixes[0 if "views" in seen else -1]
        if (factor := self.unit_factor(seen)) != 1:
            seen = seen | {"size": rescaled(seen["size"], factor)}
        logits = mix["network"] * np.log(shares.clip(1e-12))
        for name in (name for name in mix if name != "network"):
            logits = logits + mix[name] * self.probes[name].scores(seen[name])[classes or slice(None)]
        spaces = self.limits.keys() & seen.keys()
        novelty = max(self.probes[name].novelty(seen[name]) / max(self.limits[name], 1e-9) for name in spaces)
        return softmax(logits), novelty if self.config.novelty > 0 else 0.0

    def apply(self, outcome: Outcome, min_probability: float) -> Outcome:
        assert outcome.shares is not None
        shares, novelty = self.judge(outcome.shares, outcome.seen)
        unknown = bool(novelty > 1 or shares.max() < min_probability)
        return replace(outcome_of(outcome.index, outcome.label, shares, outcome.seen), unknown=unknown)

    def added_to(self, weights: Any) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
        """The tensors and metadata of a weights file, with this in place of any earlier calibration."""
        tensors = {name: value.clone() for name, value in weights.tensors.items() if not name.startswith(PREFIX)}
        for name, probe in self.probes.items():
            tensors |= {f"{PREFIX}{name}.{key}": torch.from_numpy(value) for key, value in vars(probe).items()}
        about = {"mixes": self.mixes, "limits": self.limits, "config": asdict(self.config)}
        return tensors, {**weights.metadata, "trust": about}

    @classmethod
    def restore(cls, tensors: dict[str, torch.Tensor], metadata: dict[str, Any]) -> "Trust | None":
        if (about := metadata.get("trust")) is None:
            return None
        names = {name.split(".")[1] for name in tensors if name.startswith(PREFIX)}
        probes = {
            name: Probe(*(tensors[f"{PREFIX}{name}.{key.name}"].numpy() for key in fields(Probe))) for name in names
        }
        return cls(probes, about["mixes"], about["limits"], TrustConfig(**about["config"]))


def fit_probes(train: list[tuple[int, Seen]], names: list[str], classes: int) -> dict[str, Probe]:
    """From each object's label and features: one for each kind of feature that they have."""
    probes = {}
    for name in names:
        if having := [(label, seen[name]) for label, seen in train if np.isfinite(seen[name]).all()]:
            labels = np.concatenate([[label] * len(rows) for label, rows in having])
            probes[name] = Probe.fit(np.concatenate([rows for _, rows in having]), labels, classes)
    return probes


def with_baselines(
    outcomes: list[Outcome], trust: Trust | None, min_probability: float, train: list[tuple[int, Seen]]
) -> dict[str, list[Outcome]]:
    """By the prefix of their scores: the model's answers, those of its parts alone, and those of a simple probe."""
    simple = fit_probes(train, ["size"], len(np.asarray(outcomes[0].shares)))
    probes = {"simple_": ("size", simple["size"])} if simple else {}
    found = {"": outcomes}
    if trust:
        found = {"": [trust.apply(outcome, min_probability) for outcome in outcomes], "network_": outcomes}
        if "views" in outcomes[0].seen:
            probes["views_"] = "views", trust.probes["views"]
    for prefix, (name, probe) in probes.items():
        found[prefix] = [
            outcome_of(one.index, one.label, softmax(probe.scores(one.seen[name])), {}) for one in outcomes
        ]
    return found


@torch.no_grad()
def _with_names(probe: Probe, classes: list[str], tower: str, val: list[Outcome]) -> Probe:
    """Add what the image tower makes of the classes' names, which holds in any style, unless they mislead it."""
    embedded = HubTower(TextConfig(tower)).embed([f"a 3d model of a {spoken(name)}." for name in classes])
    texts = torch.nn.functional.normalize(embedded.float(), dim=-1).cpu().numpy()
    named = replace(probe, prior=np.ascontiguousarray(NAME_WEIGHT * (texts - texts.mean(0)).T))

    def right(judge: Probe) -> np.ndarray:
        return np.array([judge.scores(one.seen["views"]).argmax() == one.label for one in val])

    # Validation has the training's styles, and so cannot show the gain. It can show a loss of two standard errors.
    with_names, without = right(named), right(probe)
    misleading = without.sum() - with_names.sum() > 2 * np.sqrt(np.sum(with_names != without))
    return probe if misleading else named


def _novelty_limit(novelties: list[float], share: float) -> float:
    """What `share` of the val objects exceed."""
    if len(novelties) * share < 1:  # then even the furthest is ordinary
        return float(NOVELTY_LEEWAY * max(novelties))
    return float(np.quantile(novelties, 1 - share))


def _choose_mix(sources: dict[str, np.ndarray], val: list[Outcome]) -> dict[str, float]:
    labels = np.array([one.label for one in val])
    objects = np.unique([one.index for one in val], return_inverse=True)[1]
    mix, losses = _fit_mix({"network": sources["network"]}, labels)
    for name in (name for name in EVIDENCE if name in sources):
        wider, lower = _fit_mix({key: sources[key] for key in (*mix, name)}, labels)
        gains = np.bincount(objects, losses - lower)  # an object and its scans are one piece of evidence
        if len(gains) > 2 and gains.mean() > EVIDENCE[name] * _standard_error(gains) + LEAST_GAIN:
            mix, losses = wider, lower
    return mix


def _standard_error(values: np.ndarray) -> float:
    return values.std(ddof=1) / len(values) ** 0.5


def _fit_mix(sources: dict[str, np.ndarray], labels: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
    """The weights of `sources`, each [N, classes], and the loss of each row."""
    stacked = np.stack(list(sources.values()), -1)  # [N, classes, sources]
    smoothing = 1 / (len(labels) + 2)  # as in Platt's scaling: a few right answers do not prove certainty
    targets = (1 - smoothing) * np.eye(stacked.shape[1])[labels] + smoothing / stacked.shape[1]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(stacked @ weights, axis=1)
        gradient = np.einsum("nc,ncs->s", np.exp(logs) - targets, stacked)
        return -(targets * logs).sum() / len(labels), gradient / len(labels)

    bounds = [(0.02, 20)] + [(0, 50)] * (len(sources) - 1)
    weights = minimize(loss, np.ones(len(sources)), jac=True, method="L-BFGS-B", bounds=bounds).x
    return dict(zip(sources, weights.tolist(), strict=True)), -(targets * log_softmax(stacked @ weights, axis=1)).sum(1)
