"""Cloud readers against the writers of numpy, plyfile and laspy, and PCD files made from its specification."""

import io
import struct
import tempfile
import zipfile
from pathlib import Path

import laspy
import numpy as np
import plyfile
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scanner_files import colmap_bytes, packed_splats, ptx_scan, textured_square

from tercet.common.errors import DataError
from tercet.datasets.io import Geometry, ReadOptions, describe, read_geometry, write_cloud, write_las

RNG = np.random.default_rng(0)
POINTS = np.round(RNG.normal(size=(40, 3)) * 5 + [500_000, 5_400_000, 300], 3)
COLORS, LABELS = RNG.integers(0, 256, (40, 3)), RNG.integers(-1, 5, 40)
EXPECTED = [[1.5, -2.25, 3], [4, 5.125, 6], [7.5, 8, 1234.5]]


def read(tmp_path, name, content, **options):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_geometry(path, ReadOptions(**options))


def assert_whole(cloud):
    assert cloud.kind == "cloud"
    np.testing.assert_allclose(cloud.points, POINTS, rtol=0, atol=1e-6)
    np.testing.assert_allclose(cloud.colors, COLORS / 255, atol=1e-6)
    assert cloud.fields["label"].tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2.25 3\n4 5.125 6\n7.5 8 1234.5",
        "\ufeff1.5\t-2.25\t3\r\n4\t5.125\t6\r\n7.5\t8\t1234.5\r\n\r\n",
        "3\n  1.5   -2.25  3\n4 5.125 6\n7.5 8 1.2345e3\n",
        "//X,Y,Z\n3\n1.5, -2.25, 3\n4, 5.125, 6\n7.5, 8, 1234.5\n",
        "x;y;z\n1,5;-2,25;3\n4;5,125;6\n7,5;8;1234,5\n",
        "1,5 -2,25 3\n4 5,125 6\n7,5 8 1234,5\n",
        "sep=;\nScan of hall 3;;\n;;\nX (m);Y (m);Z (m)\n1,5;\u22122,25;3;\n;;\n4;5,125;6;\n7,5;8;1.234,5;\n",
        'id,Z,Y,X,note\np1,3,-2.25,1.5,"a, b"\np2,6,5.125,4,\np3,"1,234.5",8,7.5,c\n',
        ",x,y,z\n0,1.5,-2.25,3\n1,4,5.125,6\n2,7.5,8,1234.5\n",
        "0,1,2\n1.5,-2.25,3.0\n4.0,5.125,6.0\n7.5,8.0,1234.5\n",
        ",0,1,2\n0,1.5,-2.25,3\n1,4,5.125,6\n2,7.5,8,1234.5\n",
        "id;0;1;2\n7;1,5;-2,25;3\n3;4;5,125;6\n9;7,5;8;1234,5\n",
        '"","V1","V2","V3"\n"1",1.5,-2.25,3\n"2",4,5.125,6\n"3",7.5,8,1234.5\n',
        '"x" "y" "z"\n"1" 1.5 -2.25 3\n"2" 4 5.125 6\n"3" 7.5 8 1234.5\n',
        "\t0\t1\t2\n0\t1.5\t-2.25\t3\n1\t4\t5.125\t6\n2\t7.5\t8\t1234.5\n",
        ",0.0,1.0,2.0,\n0,1.5,-2.25,3,\n1,4,5.125,6,\n2,7.5,8,1234.5,\n",
        "P0,n/a,1,2\nP1,1.5,-2.25,3\nP2,4,5.125,6\nP3,7.5,8,1234.5\nTotal,13,11.875,1245.5\n",
        "P1,1.5,-2.25,3\nP2,4,5.125,6\nP3,7.5,8,1234.5\n",
        "101 1.5 -2.25 3 kerb\n102 4 5.125 6 kerb\n103 7.5 8 1234.5 tree\n",
        "101,1.5,-2.25,3\nCP1,4,5.125,6\n103,7.5,8,1234.5\n",
        '"Points_m_XYZ:0","Points_m_XYZ:1","Points_m_XYZ:2",azimuth\n1.5,-2.25,3,9\n4,5.125,6,9\n7.5,8,1234.5,9\n',
        "x,y,z\n\uff11\uff0e\uff15,-2.25,3\n4,5.125,6\n7.5,8,1234.5\n",
        "Easting,Northing,Elevation\n1.5,-2.25,3\n4,5.125,6\nEasting,Northing,Elevation\n7.5,8,1234.5\n",
        "nan nan nan\n1.5 -2.25 3 # first\n-nan(ind) 1 1\n4 5.125 6\n# a comment\n7.5 8 1234.5\ninf 0 0\n",
        "n/a,1,2\n1.5,-2.25,3\n#VALUE!,1,2\n4,5.125,6\n1,,2\n7.5,8,1234.5\n",
        "# caf\xe9 1 2 3\n1.5 -2.25 3\n4 5.125 6\n7.5 8 1234.5\n".encode("latin-1"),
        "x\ty\tz\n1.5\t-2.25\t3\n4\t5.125\t6\n7.5\t8\t1234.5\n".encode("utf-16"),
    ],
)
def test_text_as_it_is_really_saved(tmp_path, text):
    assert read(tmp_path, "a.CSV", text).points.tolist() == EXPECTED


@pytest.mark.parametrize("full", [1, 255, 65535])
@pytest.mark.parametrize("name", ["label", "Class", "scalar_Classification", "semantic_label"])
def test_named_columns_and_colour_ranges(tmp_path, name, full):
    table = np.column_stack([POINTS, COLORS / 255 * full, LABELS])
    np.savetxt(tmp_path / "a.txt", table, "%.7f", header=f"x y z r g b {name}")
    assert_whole(read_geometry(tmp_path / "a.txt"))


def test_bare_columns_are_colours_or_normals_but_never_labels(tmp_path):
    normals = trimesh.unitize(RNG.normal(size=(40, 3)))
    np.savetxt(tmp_path / "a.xyz", np.column_stack([POINTS, COLORS, LABELS]))
    np.savetxt(tmp_path / "b.xyz", np.column_stack([POINTS, normals]))
    np.savetxt(tmp_path / "c.pts", np.column_stack([POINTS, COLORS[::-1, 0], COLORS]), header="40", comments="")
    first, second, third = (read_geometry(tmp_path / name) for name in ("a.xyz", "b.xyz", "c.pts"))
    np.testing.assert_allclose([first.colors, third.colors], [COLORS / 255] * 2, atol=1e-6)
    np.testing.assert_allclose(second.normals, normals, atol=1e-6)
    with pytest.raises(DataError, match="column7.*data.read.label_field.*data.read.columns"):
        first.require("label", "a.xyz")
    assert_whole(read_geometry(tmp_path / "a.xyz", ReadOptions(label_field="column7")))
    assert_whole(read_geometry(tmp_path / "a.xyz", ReadOptions(columns=["x", "y", "z", "r", "g", "b", "label"])))


SHADES = (RNG.integers(40, 200, (40, 1)) + RNG.integers(0, 30, (40, 3))).astype(float)  # as in a scan, they go together
BYTES = RNG.integers(0, 256, 40)


@pytest.mark.parametrize(
    ("columns", "colors"),
    [
        ([POINTS, BYTES, SHADES], SHADES),
        ([POINTS, SHADES, BYTES], SHADES),
        ([POINTS, BYTES * 200, COLORS], COLORS),
        ([POINTS, BYTES / 255, COLORS], COLORS),
        ([POINTS, 0 * BYTES, COLORS], COLORS),
        ([POINTS, COLORS, 0 * BYTES + 255], COLORS),
        ([POINTS, COLORS, LABELS + 1, np.arange(40) // 4], COLORS),
        ([POINTS, COLORS / 255, LABELS > 1], COLORS),
        ([POINTS, 0 * COLORS + [255, 0, 0], LABELS + 1], 0 * COLORS + [255, 0, 0]),
        ([np.arange(40), POINTS, COLORS], COLORS),
        ([RNG.permutation(40) + 7, POINTS, BYTES, SHADES], SHADES),
    ],
)
def test_colour_is_told_from_the_columns_beside_it(tmp_path, columns, colors):
    np.savetxt(tmp_path / "a.xyzrgb", np.column_stack(columns))
    cloud = read_geometry(tmp_path / "a.xyzrgb")
    np.testing.assert_allclose(np.hstack([cloud.points, cloud.colors * 255]), np.hstack([POINTS, colors]), 0, 1e-3)


@pytest.mark.parametrize(
    ("table", "names"),
    [
        (np.column_stack([POINTS, BYTES, COLORS]), "x y z _ r g b"),
        (np.column_stack([RNG.permutation(4000)[:40], POINTS]), "_ x y z"),
        (np.column_stack([POINTS, RNG.integers(0, 60, (40, 3))]), "x y z label instance _"),
        (np.column_stack([np.arange(40) ** 2, POINTS.round()]), "_ x y z"),
    ],
)
def test_columns_that_could_be_either_are_refused_until_named(tmp_path, table, names):
    np.savetxt(tmp_path / "a.asc", table)
    with pytest.raises(DataError, match="no header.*data.read.columns"):
        read_geometry(tmp_path / "a.asc")
    assert np.abs(read_geometry(tmp_path / "a.asc", ReadOptions(columns=names.split())).points - POINTS).max() <= 0.5


def test_a_grid_of_whole_numbers_keeps_its_first_column(tmp_path):
    table = np.column_stack([np.arange(40) % 8, np.arange(40) // 8, POINTS[:, 2], BYTES])
    np.savetxt(tmp_path / "a.xyz", table)
    assert read_geometry(tmp_path / "a.xyz").points.tolist() == table[:, :3].tolist()


@pytest.mark.parametrize(
    ("kind", "spelled", "color"),
    [("F", "6.561300e+06", [200, 60, 40]), ("F", "6561300", [100, 30, 20]), ("U", "4284751380", [100, 30, 20])],
)
def test_a_packed_colour_in_text_is_told_by_its_spelling(tmp_path, kind, spelled, color):
    header = f"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F {kind}\nPOINTS 2\nDATA ascii\n"
    cloud = read(tmp_path, "a.pcd", f"{header}0.5 0 0 {spelled}\n1 2 3 {spelled}\n")
    np.testing.assert_allclose(cloud.colors * 255, [color] * 2, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "absent", "scaling"),
    [("i4", 2**31 - 1, {}), ("u2", 0, {}), ("f8", 1.7e308, {}), ("i2", -9999, {"scales": [1], "offsets": [0]})],
)
def test_a_declared_no_data_value_is_no_id(tmp_path, kind, absent, scaling):
    las = laspy.read(survey(tmp_path / "a.las"))
    las.add_extra_dim(laspy.ExtraBytesParams("treeID", kind, no_data=[absent], **scaling))
    las["treeID"] = np.where(LABELS < 0, absent, LABELS + 1)
    las.write(tmp_path / "a.las")
    assert (
        read_geometry(tmp_path / "a.las").fields["instance"].tolist() == np.where(LABELS < 0, -1, LABELS + 1).tolist()
    )


def test_an_ambiguous_file_names_the_setting_that_resolves_it(tmp_path):
    text = "1,234\t2,345\t3,456\n4,567\t5,678\t6,789\n"
    with pytest.raises(DataError, match="data.read.decimal"):
        read(tmp_path, "a.txt", text)
    assert read(tmp_path, "a.txt", text, decimal="comma").points[0, 0] == 1.234
    assert read(tmp_path, "a.txt", text, decimal="point").points[0, 0] == 1234
    text = "x,y,z,class,category\n0,0,0,1,2\n1,2,3,3,4\n"
    with pytest.raises(DataError, match="data.read.label_field"):
        read(tmp_path, "a.csv", text)
    assert read(tmp_path, "a.csv", text, label_field="category").fields["label"].tolist() == [2, 4]


def ply_bytes(**options):
    names = [*"xyz", "red", "green", "blue", "scalar_label"]
    types = ["f8"] * 3 + ["u2"] * 3 + ["f4"]
    rows = np.rec.fromarrays([*POINTS.T, *(257 * COLORS.T), LABELS], list(zip(names, types, strict=True)))
    stream = io.BytesIO()
    plyfile.PlyData([plyfile.PlyElement.describe(rows, "vertex")], **options).write(stream)
    return stream.getvalue()


@pytest.mark.parametrize("options", [{"text": True}, {"byte_order": "<"}, {"byte_order": ">"}])
def test_ply_written_by_plyfile(tmp_path, options):
    assert_whole(read(tmp_path, "a.ply", ply_bytes(**options)))


def lzf(data):
    """A plain greedy compressor, from the format's description."""
    out, at = b"", 0
    while at < len(data):
        length = 0
        while length < 264 and at + length < len(data) and data[at : at + length + 1] in data[: at + length]:
            length += 1
        if length < 3:
            out, at = out + bytes([0, data[at]]), at + 1
            continue
        back = at - data.rfind(data[at : at + length], 0, at + length - 1) - 1
        head = [min(length - 2, 7) << 5 | back >> 8, *([length - 9] if length >= 9 else [])]
        out, at = out + bytes([*head, back & 255]), at + length
    return out


def pcd_bytes(encoding):
    layout = [("x", "f8"), ("y", "f8"), ("z", "f8"), ("_", "u1", 3), ("rgb", "f4"), ("label", "i4")]
    rows = np.zeros(41, layout)
    rows["x"][:40], rows["y"][:40], rows["z"][:40], rows["label"][:40], rows["x"][40] = *POINTS.T, LABELS, np.nan
    rows["rgb"][:40] = (COLORS @ [65536, 256, 1]).astype("u4").view("f4")
    header = (
        "# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\nFIELDS x y z _ rgb label\nSIZE 8 8 8 1 4 4\n"
        f"TYPE F F F U F I\nCOUNT 1 1 1 3 1 1\nWIDTH 41\nHEIGHT 1\nPOINTS 41\nDATA {encoding}\n"
    ).encode()
    if encoding == "ascii":
        return header + "".join(f"{x} {y} {z} 0 0 0 {c:.9e} {n}\n" for x, y, z, _, c, n in rows).encode()
    if encoding == "binary":
        return header + rows.tobytes()
    packed = lzf(b"".join(rows[name].tobytes() for name in rows.dtype.names))
    return header + struct.pack("<II", len(packed), rows.nbytes) + packed


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd(tmp_path, encoding):
    cloud = read(tmp_path, "a.pcd", pcd_bytes(encoding))
    assert_whole(cloud)
    assert cloud.dropped == 1


def test_numpy_files(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", xyz=POINTS, rgb=COLORS.astype("u1"), labels=LABELS[:, None], version=2)
    np.save(tmp_path / "b.npy", np.rec.fromarrays([*POINTS.T, *COLORS.T, LABELS], names="x,y,z,r,g,b,label"))
    np.save(tmp_path / "c.npy", np.asfortranarray(POINTS.T))
    assert_whole(read_geometry(tmp_path / "a.npz"))
    assert_whole(read_geometry(tmp_path / "b.npy"))
    assert read_geometry(tmp_path / "c.npy").points.tolist() == POINTS.tolist()


def survey(path):
    las = laspy.create(point_format=7, file_version="1.4")
    las.header.offsets, las.header.scales = [500_000, 5_400_000, 0], [0.001] * 3
    las.x, las.y, las.z = POINTS.T
    las.red, las.green, las.blue = 257 * COLORS.T
    las.classification, las.intensity = LABELS + 1, np.arange(40)
    las.write(path)
    return path


@pytest.mark.parametrize("suffix", ["las", "LAZ"])
def test_a_survey_comes_back_with_new_fields(tmp_path, suffix):
    source = survey(tmp_path / f"in.{suffix}")
    assert read_geometry(source).fields["label"].tolist() == (LABELS + 1).tolist()
    write_las(tmp_path / f"out.{suffix}", source, {"label": LABELS, "score": np.linspace(0, 1, 40)})
    assert_whole(read_geometry(tmp_path / f"out.{suffix}"))
    before, after = laspy.read(source), laspy.read(tmp_path / f"out.{suffix}")
    assert all((before[name] == after[name]).all() for name in ("X", "Y", "Z", "intensity"))
    assert after["score"][-1] == 1
    with pytest.raises(DataError, match="declares"):
        read(tmp_path, f"cut.{suffix}", source.read_bytes()[:-100])


def test_written_clouds_open_elsewhere(tmp_path):
    write_cloud(tmp_path / "a.ply", POINTS, COLORS / 255, {"label": LABELS, "score": np.full(40, 0.5)})
    rows = plyfile.PlyData.read(tmp_path / "a.ply")["vertex"]
    assert rows["y"].tolist() == POINTS[:, 1].tolist() and rows["label"].tolist() == LABELS.tolist()
    assert trimesh.load(tmp_path / "a.ply", process=False).vertices.tolist() == POINTS.tolist()
    assert_whole(read_geometry(tmp_path / "a.ply"))


def npy_bytes(array):
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=True)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xyz", "1 2 3\n4 5 6\n7 8", "line 3"),
        ("a.xyz", "1 2\n4 5 6\n7 8 9\n", "lacks a number"),
        ("a.xyz", "1 2 3\n4 five 6\n7 8 9\n", "line 2 has 'five'"),
        ("a.xyz", "nan nan nan\n" * 3, "every row is NaN"),
        ("a.xyz", "1 2 3\n" * 3, "single point"),
        ("a.txt", "Dear reader,\nthis is no cloud.\n", "no rows"),
        ("a.pts", "5\n1 2 3\n4 5 6\n", "declares 5 points but holds 2"),
        ("a.csv", "x,y,z\n1,5,2,5,3,5\n4,5,5,5,6,5\n", "decimal mark"),
        ("a.csv", "x,y,z,label\n1,2,3,0.5\n4,5,6,1\n", "holds 0.5"),
        ("a.csv", "x,y,z,label\n1,2,3,wall\n4,5,6,door\n", "holds text"),
        ("a.csv", "x,y,z,x\n1,2,3,4\n4,5,6,7\n", "two different columns"),
        ("a.csv", "price,count,age\n1,2,3\n4,5,6\n", "data.read.columns"),
        ("a.npy", npy_bytes(np.array([{}, {}])), "could run code"),
        ("a.npy", npy_bytes(np.zeros((4, 5, 3))), "shape"),
        ("a.npy", npy_bytes(POINTS).replace(b"(40, 3), }          ", b"(400000000000, 3), }"), "declares"),
        ("a.npz", "not an archive", "NPZ"),
        ("a.las", "not a survey", "no LAS header"),
        ("a.pcd", pcd_bytes("binary")[:-9], "declares"),
        ("a.pcd", pcd_bytes("binary_compressed").replace(b"POINTS 41", b"POINTS 4100000000"), "declares"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_bad_clouds(tmp_path, name, content, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, name, content)


def seeds():
    box, archive = trimesh.creation.box(), io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(zipfile.ZipInfo("points.npy"), npy_bytes(POINTS))
        file.writestr(zipfile.ZipInfo("label.npy"), npy_bytes(LABELS))
    files = [(kind, box.export(file_type=kind)) for kind in ("obj", "ply", "stl", "off", "glb")]
    files += [("stl", box.export(file_type="stl_ascii")), ("ply", box.export(file_type="ply", encoding="ascii"))]
    files += [("pcd", pcd_bytes(encoding)) for encoding in ("ascii", "binary", "binary_compressed")]
    files += [("ply", ply_bytes()), ("npy", npy_bytes(POINTS)), ("npz", archive.getvalue())]
    files += [("csv", 'x;y;z;label\n1,5;2;3;0\n4;"5,5";6;1\n7;8;9,5;1\n'), ("pts", "2\n1 2 3 4 5 6 7\n7 6 5 4 3 2 1\n")]
    files += [("bin", colmap_bytes(POINTS, COLORS)), ("ptx", ptx_scan(POINTS[:6], COLORS[:6], np.eye(4)))]
    files += [("glb", textured_square().export(file_type="glb")), ("ply", packed_splats(POINTS, COLORS))]
    return [(suffix, data.encode() if isinstance(data, str) else data) for suffix, data in files]


TOKENS = [b"", b"-", b"-1", b"0", b"9" * 25, b"\n", b" ", b",", b'"', b"nan", b"1e999", b"\xff\xff\xff\x7f", b"\0"]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from(TOKENS) | st.binary(max_size=3)), max_size=4
)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("suffix", "data"), seeds(), ids=lambda value: value if isinstance(value, str) else "")
@settings(max_examples=60)
@given(edits=EDITS, kept=st.floats(0, 4))
def test_a_damaged_file_is_refused_or_read_as_something_valid(suffix, data, edits, kept):
    for place, length, replacement in edits:
        at = int(place**2 * len(data))  # headers come first
        data = data[:at] + replacement + data[at + length :]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"a.{suffix}")
        path.write_bytes(data[: int(kept * len(data))])
        line = describe(path)
    assert "error" in line or (line["points"] > 1 and np.isfinite(line["min"] + line["max"]).all())


def test_a_tilted_plane_far_away_is_flat_and_a_thin_slab_is_not():
    plane = RNG.normal(size=(50, 2)) @ [[1, 2, 3], [0, 1, -1]] + 5e6
    with pytest.raises(DataError, match="a.ply: is flat.*data.read.allow_flat"):
        Geometry(plane).refuse_flat("a.ply", ReadOptions())
    Geometry(plane).refuse_flat("a.ply", ReadOptions(allow_flat=True))
    Geometry(np.vstack([POINTS, [1e12, 3e12, 0]])).refuse_flat("a.ply", ReadOptions())
    Geometry(plane + 1e-3 * RNG.normal(size=(50, 3))).refuse_flat("a.ply", ReadOptions())
