"""Depth images of a tilted plane, whose points are known in closed form."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from tercet.common.errors import DataError
from tercet.common.files import unique_stems
from tercet.datasets.io import CLOUD_SUFFIXES, ReadOptions, find_files, read_geometry

FX, FY, CX, CY = LENS = (70.0, 72.0, 30.5, 25.0)
K = np.array([[FX, 0, CX], [0, FY, CY], [0, 0, 1]])
ROWS, COLUMNS = np.indices((48, 64))
RAYS = np.dstack([(COLUMNS - CX) / FX, (ROWS - CY) / FY, np.ones((48, 64))])
NORMAL = np.array([0.1, 0.5, 0.8])  # the plane is point @ NORMAL == 1
PHOTO = np.dstack([4 * COLUMNS, 5 * ROWS, 0 * ROWS + 9]).astype(np.uint8)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def depth_image(unit=0.001, pose=None):
    pose = np.eye(4) if pose is None else pose
    depth = (1 - pose[:3, 3] @ NORMAL) / (RAYS @ pose[:3, :3].T @ NORMAL)
    units = np.rint(depth / unit).astype(np.uint16)
    units[0, :2] = 0, 65535
    return units


def assert_frame(cloud):
    np.testing.assert_allclose(cloud.points, (RAYS / (RAYS @ NORMAL)[..., None]).reshape(-1, 3)[2:], atol=1e-3)
    np.testing.assert_allclose(cloud.colors * 255, PHOTO.reshape(-1, 3)[2:], atol=1e-3)
    np.testing.assert_allclose(cloud.cameras[0].project(cloud.points)[0, :2], (2.5, 0.5), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "content", "unit"),
    [
        ("scene_camera.json", {"7": {"cam_K": K.ravel().tolist(), "depth_scale": 0.1}}, 1e-4),
        ("camera_intrinsic.json", {"width": 64, "height": 48, "intrinsic_matrix": K.T.ravel().tolist()}, 1e-3),
        ("intrinsic.json", {"intrinsic_matrix": K.T.ravel().tolist(), "depth_scale": 5000}, 2e-4),
        ("depth/007.json", {"fx": FX, "fy": FY, "ppx": CX, "ppy": CY, "depth_scale": 0.00025}, 0.00025),
        ("camera_info.json", {"k": K.ravel().tolist()}, 1e-3),
        ("cam_K.txt", "\r\n".join(" ".join(map(str, row)) for row in K), 1e-3),
    ],
)
def test_the_camera_and_the_colour_are_found_beside_it(tmp_path, name, content, unit):
    save(tmp_path / name, content)
    save(tmp_path / "rgb/007.png", PHOTO.repeat(2, 0).repeat(2, 1))
    save(tmp_path / "mask/007.png", PHOTO[..., 0])
    image = save(tmp_path / "depth/007.png", depth_image(unit))
    assert find_files(tmp_path, CLOUD_SUFFIXES) == [image]
    assert_frame(read_geometry(image))


def test_settings_stand_in_for_files_and_what_does_not_fit_is_refused(tmp_path):
    image, photo = save(tmp_path / "a.png", depth_image(1e-4)), save(tmp_path / "b.png", PHOTO)
    assert_frame(read_geometry(image, ReadOptions(intrinsics=LENS, depth_scale=1e-4, color=str(photo))))
    for path, settings, cause in (
        (image, {}, "data.read.intrinsics"),
        (image, {"intrinsics": (525, 525, 320, 240)}, "another size"),
        (image, {"intrinsics": LENS, "color": "absent.jpg"}, "is missing"),
        (image, {"intrinsics": LENS, "color": str(save(tmp_path / "c.png", PHOTO[:30]))}, "align"),
        (image, {"intrinsics": LENS, "depth_scale": 1000}, "in metres"),
        (photo, {}, "not a 16-bit depth image"),
    ):
        with pytest.raises(DataError, match=cause):
            read_geometry(path, ReadOptions(**settings))


@pytest.mark.parametrize("layout", ["bop", "log", "files"])
def test_frames_with_poses_are_one_cloud(tmp_path, layout):
    folder, poses = tmp_path / "desk", np.tile(np.eye(4), (3, 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec([[0, 0, 0], [0.2, 0, 0.4], [0, -0.3, 0]]).as_matrix()
    poses[:, :3, 3] = (0, 0, 0), (0.3, 0, 0.1), (-0.2, 0.1, 0)
    entries, log = {}, ""
    for number, pose in zip((2, 9, 10), poses, strict=True):
        save(folder / f"depth/{number}.png", depth_image(pose=pose))
        matrix, back = "\n".join(" ".join(map(str, row)) for row in pose), np.linalg.inv(pose)
        log += f"{number} {number} 1\n{matrix}\n"
        entries[number] = {"cam_K": K.ravel().tolist(), "cam_R_w2c": back[:3, :3].ravel().tolist()}
        entries[number]["cam_t_w2c"] = (1000 * back[:3, 3]).tolist()
        if layout == "files":
            save(folder / f"pose/{number}.txt", matrix)
    if layout == "log":
        save(folder / "trajectory.log", log)
    save(*((folder / "scene_camera.json", entries) if layout == "bop" else (folder / "camera.json", entries[2])))
    (found,) = find_files(tmp_path, CLOUD_SUFFIXES)
    cloud = read_geometry(found)
    assert unique_stems([found]) == ["desk"] and np.abs(cloud.points @ NORMAL - 1).max() < 1e-3
    np.testing.assert_allclose([camera.position for camera in cloud.cameras], poses[:, :3, 3], atol=1e-9)
    assert np.ptp(cloud.points[:, 0]) > 1.3 * np.ptp(read_geometry(folder / "depth/2.png").points[:, 0])


@pytest.mark.parametrize("axes", [np.eye(3), np.diag([1.0, -1, -1]), np.array([[0, 0, 1.0], [-1, 0, 0], [0, -1, 0]])])
def test_an_organised_cloud_gives_its_packed_colours_and_its_camera_in_any_axes(tmp_path, axes):
    points = (RAYS / (RAYS @ NORMAL)[..., None] @ axes.T).astype("<f4")
    points[0, :2] = np.nan
    packed = np.dstack([PHOTO, 0 * ROWS + 255]).astype(np.uint8).view("<f4")
    np.save(tmp_path / "a.npy", np.dstack([points, packed]))
    cloud = read_geometry(tmp_path / "a.npy")
    np.testing.assert_allclose(cloud.cameras[0].intrinsics, LENS, atol=0.01)
    np.testing.assert_allclose(cloud.cameras[0].axes, axes, atol=1e-4)
    np.testing.assert_allclose(cloud.colors * 255, PHOTO.reshape(-1, 3)[2:], atol=1e-3)
    np.save(tmp_path / "b.npy", np.random.default_rng(0).normal(size=(48, 64, 3)))
    assert read_geometry(tmp_path / "b.npy").cameras == []


def test_realsenses_vertices_have_numpys_field_names(tmp_path):
    np.save(tmp_path / "a.npy", np.array([(1, 2, 3), (4, 5, 7)], "f4,f4,f4"))
    assert read_geometry(tmp_path / "a.npy").points.tolist() == [[1, 2, 3], [4, 5, 7]]
