import numpy as np
import pytest

from tercet.common.errors import UserError
from tercet.models.mesh.images import frame_image


def test_alpha_and_a_plain_background_give_one_framing():
    cutout, photo = np.zeros((60, 90, 4), np.uint8), np.full((200, 100, 3), (30, 160, 40), np.uint8)
    cutout[10:50, 60:80], photo[100:140, 20:40] = (90, 90, 200, 255), (90, 90, 200)
    framed = frame_image(cutout, 22)
    assert np.array_equal(framed, frame_image(photo, 22))
    assert framed[11, 11].tolist() == [90, 90, 200] and framed[11, 2].tolist() == [255] * 3
    with pytest.raises(UserError, match="nothing but its background"):
        frame_image(photo[:50], 22)
