"""Offline pages that show inputs beside their results: meshes.html of `predict`, and one for each scan of a scene.

The pictures are rendered beforehand and the page builds only the rows in sight, so that it stays quick with thousands.
"""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tercet.common.files import to_json, write_text

TEMPLATE, SCENE_TEMPLATE = (Path(__file__).with_name(name) for name in ("results.html", "scene.html"))


def page_row(
    name: str, figures: dict[str, Any], warnings: Sequence[str], pictures: dict[str, np.ndarray]
) -> dict[str, Any]:
    """`pictures` are uint8 [2 H, W, 3] by caption: the front above the back."""
    encoded = {caption: as_text(pixels) for caption, pixels in pictures.items()}
    return {"name": name, "figures": figures, "warnings": list(warnings), "pictures": encoded}


def as_text(pixels: np.ndarray, quality: int = 70) -> str:
    """WebP in base64."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "WEBP", quality=quality, method=2)
    return base64.b64encode(buffer.getvalue()).decode()


def write_page(path: Path, rows: Sequence[dict[str, Any]], template: Path = TEMPLATE) -> None:
    data = to_json(list(rows)).replace("<", "\\u003c")
    write_text(path, template.read_text(encoding="utf-8").replace("ROWS_AS_JSON", data))
