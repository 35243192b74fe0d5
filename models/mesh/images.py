"""One framing for photographs and for rendered views: the object alone, centred, on white."""

import numpy as np
from PIL import Image
from scipy import ndimage

from tercet.common.errors import UserError

BACKGROUND_TOLERANCE = 20  # of 255
MARGIN = 1.1


def frame_image(pixels: np.ndarray, size: int) -> np.ndarray:
    """uint8 [H, W], [H, W, 3] or [H, W, 4] -> [size, size, 3]."""
    image = Image.fromarray(cut_out(pixels, 1024))
    side = round(MARGIN * max(image.size))
    canvas = Image.new("RGB", (side, side), "white")
    canvas.paste(image, ((side - image.width) // 2, (side - image.height) // 2), image)
    return np.array(canvas.resize((size, size), Image.Resampling.BILINEAR))


def cut_out(pixels: np.ndarray, most: int) -> np.ndarray:
    """uint8 [H, W], [H, W, 3] or [H, W, 4] -> [h, w, 4], scaled to at most `most` pixels and cropped to the object.

    The object is told by alpha; without alpha, by its difference from a plain background that reaches the border.
    """
    if pixels.dtype != np.uint8 or pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (3,), (4,)):
        raise UserError(f"an image must be uint8 [H, W, 3 or 4], not {pixels.dtype} {list(pixels.shape)}")
    image = Image.fromarray(pixels).convert("RGBA")
    image.thumbnail((most, most))
    if np.asarray(image)[..., 3].min() == 255:
        image.putalpha(Image.fromarray(255 * _foreground(np.asarray(image)[..., :3]).astype(np.uint8)))
    box = image.getchannel("A").point(lambda alpha: 255 * (alpha > 16)).getbbox()
    if box is None:
        raise UserError("the image shows nothing but its background")
    return np.array(image.crop(box))


def _foreground(colors: np.ndarray) -> np.ndarray:
    border = np.concatenate([colors[0], colors[-1], colors[:, 0], colors[:, -1]])
    background = np.median(border, axis=0)
    if (np.abs(border - background).max(1) < BACKGROUND_TOLERANCE).mean() < 0.7:
        return np.ones(colors.shape[:2], bool)  # no plain background: keep the whole picture
    difference = np.abs(colors - background).max(2)
    # Gaps that the object encloses count as background only if they match it closely.
    outside = ~ndimage.binary_fill_holes(difference >= BACKGROUND_TOLERANCE)
    return ~(outside | (difference < BACKGROUND_TOLERANCE / 4))
