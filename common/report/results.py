"""meshes.html: one offline page that shows each input of `predict` beside its result.

The pictures are rendered beforehand and the page builds only the rows in sight, so that it stays quick with thousands.
"""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..files import to_json, write_text

TEMPLATE = Path(__file__).with_name("results.html")


def page_row(
    name: str, figures: dict[str, Any], warnings: Sequence[str], pictures: dict[str, np.ndarray]
) -> dict[str, Any]:
    """`pictures` are uint8 [2 H, W, 3] by caption: the front above the back."""
    encoded = {}
    for caption, pixels in pictures.items():
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "WEBP", quality=70, method=2)
        encoded[caption] = base64.b64encode(buffer.getvalue()).decode()
    return {"name": name, "figures": figures, "warnings": list(warnings), "pictures": encoded}


def write_page(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    data = to_json(list(rows)).replace("<", "\\u003c")
    write_text(path, TEMPLATE.read_text(encoding="utf-8").replace("ROWS_AS_JSON", data))
