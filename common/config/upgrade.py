"""Settings that an earlier release stored, as today's."""

from typing import Any

from .tree import merge, nested
from .yaml_text import NULLS

# A stored config lists every key that its release had. For a key that came later, this is what that release did,
# wherever today's default does something else.
BEFORE_THE_KEY: dict[str, dict[str, Any]] = {
    "mesh": {
        "data.split_by": "path",
    },
    "cls": {
        "data.split_by": "path",
        "trust.calibrate": False,
        "predict.min_probability": 0.0,
    },
    "seg": {
        "data.split_by": "path",
        "model.decoder": "tree",
        "model.calibrated": False,
        "group.turns": 1,
    },
}
# Keys and sections that an earlier release stored, and that nothing reads any more.
REMOVED: dict[str, list[str]] = {"mesh": [], "cls": [], "seg": []}


def upgrade_config(task: str, stored: dict[str, Any]) -> dict[str, Any]:
    """`stored` is from a weights file or a run's config.yaml, of any release."""
    values = stored
    predict = stored.get("predict")
    if task == "mesh" and isinstance(predict, dict) and predict.get("texture") == 0 and "parts" not in predict:
        values = merge(values, nested("predict.texture", None))  # 0 was the default then, and nobody's choice
    for key, value in BEFORE_THE_KEY.get(task, {}).items():
        values = merge(nested(key, value), values)
    for key in REMOVED.get(task, []):
        values = _without(values, key)
    return _unwrap_lone_words(values)


def is_removed(task: str, key: str) -> bool:
    return any(f"{key}.".startswith(f"{removed}.") for removed in REMOVED.get(task, []))


def _without(values: dict[str, Any], key: str) -> dict[str, Any]:
    first, _, rest = key.partition(".")
    if not rest:
        return {name: value for name, value in values.items() if name != first}
    if isinstance(values.get(first), dict):
        return {**values, first: _without(values[first], rest)}
    return values


def _unwrap_lone_words(values: dict[str, Any]) -> dict[str, Any]:
    """The first release stored null, or a class file's name, as a list of that one word."""
    mended = {key: _unwrap_lone_words(value) if isinstance(value, dict) else value for key, value in values.items()}
    for key in ("columns", "classes"):
        match mended.get(key):
            case [str(word)] if word.lower() in NULLS:
                mended[key] = None
            case [str(word)] if key == "classes" and word.lower().endswith(".txt"):
                mended[key] = word
    return mended
