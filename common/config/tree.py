"""Settings as nested dicts."""

from collections.abc import Sequence
from typing import Any

from .yaml_text import Unquoted, parse_yaml

# Of two keys that say the same thing, the second wins if both are set. So whoever sets the first unsets the second.
OVERRULED_BY: dict[str, dict[str, Any]] = {
    "train.epochs": {"train.max_steps": None},
    "align.epochs": {"align.max_steps": None},
    "optim.warmup_epochs": {"optim.warmup_steps": 0},
    "optim.warmup_ratio": {"optim.warmup_steps": 0, "optim.warmup_epochs": 0},
    "model.stage_shares": {"model.fusion_epochs": None, "model.score_epochs": None},
}


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            value = merge(merged[key], value)
        elif isinstance(value, Unquoted) and not value and isinstance(merged.get(key), dict):
            continue  # a section whose lines are all commented out
        merged[key] = value
    return merged


def lay_over(base: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    """`merge`, after which nothing in `base` overrules a key of `layer`."""
    inherited = flatten(base)
    for key in flatten(layer):
        for stronger, unset in OVERRULED_BY.get(key, {}).items():
            if stronger in inherited:
                base = merge(base, nested(stronger, unset))
    return merge(base, layer)


def apply_overrides(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """`overrides` are the command line's `key.sub=value` words."""
    typed: dict[str, Any] = {}
    for override in overrides:
        key, _, text = override.partition("=")
        # Only lists, mappings and quoted text go through YAML, so a `#` or `: ` in a path stays as typed.
        value = parse_yaml(text, key) if text.startswith(("[", "{", '"', "'")) else Unquoted(text)
        typed = merge(typed, nested(key, value))
    return lay_over(values, typed)


def nested(key: str, value: Any) -> dict[str, Any]:
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict) and value:
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    before, after = flatten(old), flatten(new)
    changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    return [f"{key}: {before.get(key)} -> {after.get(key)}" for key in changed]
