"""The range of every number in a config, checked as it is read. A section's own dataclass may be stricter."""

import re
from typing import Any

from tercet.common.errors import UserError

LARGEST = {int: 2**62, float: 1e38}  # what torch's integers and float32 can hold, with room for a sum
# The first pattern that matches the end of a key holds. Any other number may be from 0 to LARGEST.
RANGES: dict[str, tuple[float, float | None]] = {
    r"seed": (0, 2**64 - 1),
    r"train\.epochs": (0, 2**40),  # times the steps of one
    r"data\.(label_ids|ignore_labels|no_instance)": (-(2**62), None),
    r"predict\.(guidance|warn_distance)": (-1e6, 1e6),
    r"threads|workers|depth|blocks|stages|heads|views|folds|outline_bins|score_grid": (0, 1024),
    r"candidates|queries|turns|draws|image_size|view_size|neighbours|tokens|latents|paste": (0, 4096),
    r"width|widths|embedding|positions|groups|max_positions": (0, 2**20),
    r"batch_size|accumulate|pictures|eval\.samples|flow_steps|predict\.count": (0, 2**20),
    r"(data|model|encoder)\.points|data\.(shapes|builtin_count|rooms|room_points)": (0, 2**24),
    r"(augmentation\.(tilt|mirror|decimate|jitter_share|no_normals|sparse))|estimated_normals|dropout|uncovered": (
        0,
        1,
    ),
    r"augment\.scans|novelty|min_probability": (0, 1),
    r"augmentation\.(shrink|stretch)": (0, 0.99),
    r"augment(ation)?\.(jitter|elastic|shift|scale|color_shift)|encoder\.noise": (0, 100),
    r"optim\.(warmup_epochs|power|gamma|cycles)|(fusion|score)_epochs": (0, 1e12),
}


def check_range(key: str, value: Any, scheduled: bool) -> None:
    """`value` is a setting of any type. If it is `scheduled`, a list is [start, v0, v1, end]."""
    found = (limits for pattern, limits in RANGES.items() if re.search(rf"(^|[._])({pattern})$", key))
    limits = next(found, (0, None))
    for place, number in enumerate(value) if isinstance(value, list | tuple) else [(1, value)]:
        if type(number) in LARGEST:
            low, high = (0, None) if scheduled and place in (0, 3) else limits
            high = LARGEST[type(number)] if high is None else high
            if not low <= number <= high:
                rule = f"at least {low}" if number < low else f"at most {high}"
                raise UserError(f"{key} is {value}, but must be {rule}")
