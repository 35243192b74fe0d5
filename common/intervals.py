"""How far a score can be trusted: its 95% interval, from the samples that it was measured on.

eval.json holds them under `intervals`, by the score's dotted name: {"value", "low", "high", "count"}.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy.special import stdtrit

from .config import flatten

T = TypeVar("T")
Z = 1.96
# A score with one of these in its name is no share.
UNBOUNDED = ("loss", "bits", "seconds", "face", "chamfer", "hausdorff", "count_error")
RESAMPLED_ITEMS = 20_000  # in all rounds together, which bounds the time
ROUNDS = (60, 300)  # fewest and most


def intervals(
    items: Sequence[T],
    score: Callable[[list[T]], dict[str, Any]],
    proportions: Mapping[str, int] | None = None,
    count: int | None = None,
) -> dict[str, dict[str, Any]]:
    """For each float that `score` makes of independent `items`, by scoring resampled items (the bootstrap).

    `proportions` names the scores that are a share of so many samples; they get Wilson's interval. `count` is the
    number of samples, if an item holds several. With one item, `low` and `high` are None.
    """
    values = {name: value for name, value in flatten(score(list(items))).items() if isinstance(value, float)}
    proportions = proportions or {}
    size = len(items)
    resampled = _resampled_scores(items, score)
    found = {}
    for name, value in values.items():
        if not math.isfinite(value):
            continue
        others = np.array([scores.get(name) for scores in resampled], float)
        others = others[np.isfinite(others)]
        samples = proportions.get(name, count or size)
        is_share = _is_share(name) and 0 <= value <= 1
        limits: Sequence[float | None] = None, None
        if name in proportions or (is_share and value in (0, 1)):  # resampling a perfect score shows no doubt at all
            limits = wilson(value, samples)
        elif len(others) > 1:
            # Few items spread too little when resampled, by about the factor between Student's t and the normal.
            half = others.std() * stdtrit(size - 1, 0.975) * math.sqrt(size / (size - 1))
            limits = max(value - half, 0.0), min(value + half, 1.0 if is_share else math.inf)
        found[name] = {"value": value, "low": limits[0], "high": limits[1], "count": samples}
    return found


def _resampled_scores(items: Sequence[T], score: Callable[[list[T]], dict[str, Any]]) -> list[dict[str, Any]]:
    size = len(items)
    if size < 2:
        return []
    rng = np.random.default_rng(0)
    rounds = int(np.clip(RESAMPLED_ITEMS // size, *ROUNDS))
    draws = [tuple(np.sort(rng.integers(size, size=size)).tolist()) for _ in range(rounds)]
    scored = {draw: flatten(score([items[i] for i in draw])) for draw in set(draws)}  # a few items have few draws
    return [scored[draw] for draw in draws]


def yes_or_no(records: Sequence[Mapping[str, float]]) -> dict[str, int]:
    """The `proportions` among the means of these records: the names whose values are all 0 or 1."""
    names = {name for record in records for name in record}
    columns = {name: [record[name] for record in records if name in record] for name in names}
    return {name: len(column) for name, column in columns.items() if set(column) <= {0, 1} and _is_share(name)}


def proportion(hits: Sequence[bool]) -> dict[str, Any]:
    share = float(np.mean(hits))
    low, high = wilson(share, len(hits))
    return {"value": share, "low": low, "high": high, "count": len(hits)}


def wilson(share: float, count: int) -> tuple[float, float]:
    shrink = 1 + Z**2 / count
    centre = share + Z**2 / (2 * count)
    half = Z * math.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2))
    return max((centre - half) / shrink, 0.0), min((centre + half) / shrink, 1.0)


def across_draws(draws: Sequence[dict[str, dict[str, Any]]]) -> dict[str, dict[str, Any]]:
    """For the means of runs that share one test set. More runs narrow the doubt about the draw, not about that set."""
    found = {}
    for name in dict.fromkeys(name for draw in draws for name in draw):
        rows = np.array(
            [[draw[name][key] for key in ("value", "low", "high", "count")] for draw in draws if name in draw], float
        )
        value, low, high, count = rows.mean(0)
        spread = rows[:, 0].std(ddof=1) * stdtrit(len(rows) - 1, 0.975) / math.sqrt(len(rows)) if len(rows) > 1 else 0
        top = 1.0 if _is_share(name) else math.inf
        limits = np.clip([value - math.hypot(value - low, spread), value + math.hypot(high - value, spread)], 0, top)
        found[name] = {"value": value, "low": limits[0], "high": limits[1], "count": round(count)}
    return found


def supported(entry: Mapping[str, Any]) -> str:
    """As in "0.80 (0.75 to 0.85, n=249)": to the digit in which the interval ends differ, and at most one more."""
    value, low, high = entry["value"], entry["low"], entry["high"]
    if low is None or not high > low or math.isclose(low, high):  # rounding alone is no interval
        return f"{value:.2g} (n={entry['count']})"
    digits = max(-math.floor(math.log10((high - low) / 3)), 0)
    return f"{value:.{digits}f} ({low:.{digits}f} to {high:.{digits}f}, n={entry['count']})"


def _is_share(name: str) -> bool:
    return name.startswith("per_class.") or not any(word in name for word in UNBOUNDED)
