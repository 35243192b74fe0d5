import box_room
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from tercet.models.geometry.floor_plan import find_walls, floor_slab, footprint

TURN = Rotation.from_euler("z", 33, degrees=True)


def test_an_l_shaped_room_has_six_walls_that_face_in_and_a_closed_floor_of_its_area():
    points, kinds = box_room.scan()
    in_doorway = (points[:, 1] < 0.1) & (np.abs(points[:, 0] - 1) < 0.4)
    on_walls = TURN.apply(points[(kinds == "wall") & ~in_doorway])
    floor = TURN.apply(points[kinds == "floor"])[:, :2]  # with the sofa's shadow in it
    walls = find_walls(on_walls, floor)
    assert [wall.length for wall in walls] == pytest.approx([4.5, 3.6, 3, 2.5, 1.5, 1.1], abs=0.03)
    assert [wall.height for wall in walls] == pytest.approx([box_room.HEIGHT] * 6, abs=0.05)
    corners = TURN.apply(np.insert(box_room.CORNERS, 2, 0, axis=1))[:, :2]
    for wall in walls:  # the corners run anticlockwise, with the room on their left
        first = np.linalg.norm(corners - wall.start, axis=1).argmin()
        assert wall.end == pytest.approx(corners[(first + 1) % 6], abs=0.03)

    slab = trimesh.Trimesh(*floor_slab(floor, walls))
    assert slab.is_volume and slab.bounds[1, 2] == 0 and len(slab.faces) < 80
    assert slab.volume / slab.extents[2] == pytest.approx(box_room.AREA, rel=0.04)


def test_no_wall_comes_of_scraps():
    scraps = np.random.default_rng(0).uniform(0, 3, (300, 3))
    assert find_walls(scraps, scraps[:, :2]) == find_walls(np.empty((0, 3)), scraps[:, :2]) == []


def test_a_footprint_follows_a_turned_table():
    a, b, c, _ = footprint(TURN.apply(box_room.meshes()["table"].vertices))
    assert [np.linalg.norm(b - a), np.linalg.norm(c - b)] == pytest.approx([1.4, 0.8], abs=0.01)
