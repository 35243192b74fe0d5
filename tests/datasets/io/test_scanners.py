"""What scanners, photogrammetry and splatting programs write."""

import json
import sys

import DracoPy
import numpy as np
import pye57
import pytest
import trimesh
from scanner_files import colmap_bytes, packed_splats, ply_of, ptx_scan

from tercet.common.errors import DataError
from tercet.datasets.io import CLOUD_SUFFIXES, ReadOptions, find_files, read_geometry

RNG = np.random.default_rng(0)
POINTS, COLORS = (RNG.normal(size=(300, 3)) * 5).round(3), RNG.integers(0, 256, (300, 3))
POSE = trimesh.transformations.compose_matrix(angles=[0.1, 0.2, 1], translate=[500_000, 20, 1])


def read(path, content, **options):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_geometry(path, ReadOptions(**options))


def assert_cloud(cloud, points=POINTS, colors=COLORS, tolerance=1e-5):
    np.testing.assert_allclose(cloud.points, points, 0, tolerance)
    np.testing.assert_allclose(cloud.colors * 255, colors, 0, 0.51)


def test_each_ptx_scan_has_its_pose_and_rays_without_a_return_are_dropped(tmp_path):
    text = ptx_scan(POINTS[:100], COLORS[:100], np.eye(4)) + ptx_scan(
        POINTS[100:] * (np.arange(200) > 1)[:, None], COLORS[100:], POSE
    )
    cloud = read(tmp_path / "a.ptx", text)
    expected = np.vstack([POINTS[:100], trimesh.transform_points(POINTS[102:], POSE)])
    assert_cloud(cloud, expected, np.delete(COLORS, [100, 101], 0))
    assert cloud.dropped == 2
    with pytest.raises(DataError, match="truncated"):
        read(tmp_path / "a.ptx", text[:-200])


def test_each_e57_scan_has_its_pose_and_invalid_points_are_dropped(tmp_path):
    names = ["cartesianX", "cartesianY", "cartesianZ", "colorRed", "colorGreen", "colorBlue", "cartesianInvalidState"]
    scan = dict(zip(names, (*POINTS.T, *COLORS.T, 2 * (np.arange(300) == 0)), strict=True))
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        file.write_scan_raw(scan)
        file.write_scan_raw(
            scan, rotation=trimesh.transformations.quaternion_from_matrix(POSE), translation=POSE[:3, 3]
        )
    expected = np.vstack([POINTS[1:], trimesh.transform_points(POINTS[1:], POSE)])
    assert_cloud(read_geometry(tmp_path / "a.e57"), expected, np.tile(COLORS[1:], (2, 1)))
    with pytest.raises(DataError, match="cut.e57: cannot be read as E57"):
        read(tmp_path / "cut.e57", (tmp_path / "a.e57").read_bytes()[:-2000])


def test_an_e57_scan_may_be_spherical_with_16_bit_colours(tmp_path):
    x, y, z = POINTS.T
    angles = np.linalg.norm(POINTS, axis=1), np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
    names = ["sphericalRange", "sphericalAzimuth", "sphericalElevation", "colorRed", "colorGreen", "colorBlue"]
    columns, library = np.array([*angles, *COLORS.T * 257]), pye57.libe57
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        image, buffers = file.image_file, library.VectorSourceDestBuffer()
        scan, prototype = library.StructureNode(image), library.StructureNode(image)
        for name, column in zip(names, columns, strict=True):
            prototype.set(
                name, library.IntegerNode(image, 0, 0, 65535) if "color" in name else library.FloatNode(image, 0.0)
            )
            buffers.append(library.SourceDestBuffer(image, name, column, 300, True, True))
        points = library.CompressedVectorNode(image, prototype, library.VectorNode(image, True))
        scan.set("points", points)
        file.data3d.append(scan)
        writer = points.writer(buffers)
        writer.write(300)
        writer.close()
    assert_cloud(read_geometry(tmp_path / "a.e57"))


def test_a_draco_cloud_has_its_colours(tmp_path):
    packed = DracoPy.encode(POINTS, colors=COLORS.astype(np.uint8), quantization_bits=20, preserve_order=True)
    assert_cloud(read(tmp_path / "a.drc", packed), tolerance=1e-4)


@pytest.mark.parametrize(("name", "package"), [("a.drc", "DracoPy"), ("a.e57", "pye57")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(DataError, match=f"pip install {package}"):
        read(tmp_path / name, "anything")


def test_splats_plain_and_packed(tmp_path):
    plain = np.rec.fromarrays([*POINTS.T, *(COLORS.T / 255 - 0.5) / 0.28209], names="x,y,z,f_dc_0,f_dc_1,f_dc_2")
    assert_cloud(read(tmp_path / "a.ply", ply_of(vertex=plain)))
    assert_cloud(read(tmp_path / "a.ply", packed_splats(POINTS, COLORS)), tolerance=0.02)
    assert_cloud(read(tmp_path / "a.ply", packed_splats(POINTS, COLORS / 2 + 50, True)), POINTS, COLORS / 2 + 50, 0.02)
    rows = np.hstack([np.tile(POINTS, 2).astype("<f4").view("u1"), COLORS, np.full((300, 5), 255)]).astype("u1")
    assert_cloud(read(tmp_path / "a.splat", rows.tobytes()))


def test_a_colmap_model_is_one_cloud_in_either_form(tmp_path):
    rows = [[i, *POINTS[i], *COLORS[i], 0.8, *[1, i] * (i % 4)] for i in range(300)]
    assert_cloud(read(tmp_path / "points3D.txt", "".join(" ".join(map(str, row)) + "\n" for row in rows)))
    assert_cloud(read(tmp_path / "renamed.bin", colmap_bytes(POINTS, COLORS)))
    (tmp_path / "cameras.txt").write_text("1 PINHOLE 640 480 500 500 320 240\n")
    (tmp_path / "cameras.bin").write_bytes(np.array([1, 1 + 2**32, 640, 480]).tobytes() + np.full(4, 500.0).tobytes())
    assert [path.name for path in find_files(tmp_path, CLOUD_SUFFIXES)] == ["points3D.txt", "renamed.bin"]
    with pytest.raises(DataError, match="declares"):
        read(tmp_path / "points3D.bin", colmap_bytes(POINTS, COLORS)[:-5])


@pytest.mark.parametrize("rest", [[COLORS[:, 0] / 255], [COLORS[:, 0]], [COLORS[:, 0], np.arange(300) % 32]])
def test_a_sweep_of_four_or_five_floats_a_point(tmp_path, rest):
    data = np.column_stack([POINTS, *rest]).astype("<f4").tobytes()
    cloud = read(tmp_path / "a.bin", data)
    assert np.abs(cloud.points - POINTS).max() < 1e-5 and cloud.colors is None
    with pytest.raises(DataError, match="data.read.columns"):
        read(tmp_path / "a.bin", data[:-2])
    assert find_files(tmp_path, CLOUD_SUFFIXES) == [tmp_path / "a.bin"]  # so that the cut is reported


def test_other_floats_need_their_columns_named(tmp_path):
    data = np.hstack([np.abs(POINTS), COLORS]).astype("<f4").tobytes()
    with pytest.raises(DataError, match="data.read.columns"):
        read(tmp_path / "a.bin", data)
    assert_cloud(read(tmp_path / "a.bin", data, columns=list("xyzrgb")), np.abs(POINTS))


def test_a_gltf_buffer_is_no_sweep(tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("sweep.bin", "my box.bin", "data/more.bin"):
        RNG.random((30, 4), np.float32).tofile(tmp_path / name)
    (tmp_path / "a.gltf").write_text(json.dumps({"buffers": [{"uri": "./my%20box.bin"}, {"uri": "data/more.bin"}]}))
    assert find_files(tmp_path, CLOUD_SUFFIXES) == [tmp_path / "sweep.bin"]
    with pytest.raises(DataError, match="is the buffer of a.gltf"):
        read_geometry(tmp_path / "my box.bin")


def test_labels_and_colours_on_faces_reach_the_vertices(tmp_path):
    vertex = np.rec.fromarrays(POINTS[:7].T, names="x,y,z")
    layout = [
        ("vertex_indices", "O"),
        ("class_id", "i2"),
        ("object_id", "u2"),
        *((c, "u1") for c in ("red", "green", "blue")),
    ]
    rows = [([0, 1, 2, 3], 5, 1, 90, 0, 0), ([0, 3, 4], 2, 8, 0, 90, 0), ([0, 4, 5], 2, 8, 0, 90, 0)]
    mesh = read(tmp_path / "a.ply", ply_of(vertex=vertex, face=np.array(rows, layout)))
    pairs = np.column_stack([mesh.fields["label"], mesh.fields["instance"]]).tolist()
    assert pairs[:3] == [[2, 8], [5, 1], [5, 1]] and pairs[3] in pairs[:2] and pairs[4:] == [[2, 8], [2, 8], [-1, -1]]
    np.testing.assert_allclose(mesh.colors[:2] * 255, [[30, 60, 0], [90, 0, 0]], atol=1e-3)
