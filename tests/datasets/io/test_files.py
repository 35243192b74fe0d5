import csv

import numpy as np
import pytest

from tercet.common.errors import DataError
from tercet.datasets.io import CLOUD_SUFFIXES, MESH_SUFFIXES, find_files, read_class_names, turn_up, write_csv


def test_litter_is_passed_over_and_links_do_not_loop(tmp_path):
    files = {
        "b/Chair.OBJ": "",
        "a b/é.ply": "",
        "scan.txt": "1 2 3\n4 5 6\n",
        "notes 1.txt": "x;y;z\n1,5;2;3\n",
        "b/._Chair.obj": "",
        ".DS_Store": "",
        "__MACOSX/b/Chair.obj": "",
        "b/Chair.mtl": "",
        "classes.txt": "chair\n",
        "README.txt": "Version 1 of 2 in 3 parts\n",
        "index.csv": "path,class\na.obj,chair\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for link, target in {"b/loop": tmp_path, "self": "self", "x": "y", "y": "x"}.items():
        (tmp_path / link).symlink_to(target)
    found = [path.relative_to(tmp_path).as_posix() for path in find_files(tmp_path, MESH_SUFFIXES + CLOUD_SUFFIXES)]
    assert found == ["a b/é.ply", "b/Chair.OBJ", "notes 1.txt", "scan.txt"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_class_names_stay_text(tmp_path, encoding):
    (tmp_path / "classes.txt").write_bytes(
        "floor\tStuff\r\nno\r\n1 \r\n=A1\r\ncafé table\r\nstuff\r\n\r\n".encode(encoding)
    )
    names, stuff = read_class_names(tmp_path / "classes.txt")
    assert names == ["floor", "no", "1", "=A1", "café table", "stuff"]
    assert stuff == [True] + [False] * 5


@pytest.mark.parametrize(
    ("text", "cause"), [("a\nb\na stuff\n", "lines 1 and 3"), ("a\n\nb\n", "line 2"), ("\n", "no class")]
)
def test_unclear_class_lists_are_refused(tmp_path, text, cause):
    (tmp_path / "classes.txt").write_text(text)
    with pytest.raises(DataError, match=cause):
        read_class_names(tmp_path / "classes.txt")


@pytest.mark.parametrize("source", "xyz")
@pytest.mark.parametrize("target", "xyz")
def test_turning_up_is_a_rotation_that_can_be_undone(source, target):
    turned = turn_up(np.eye(3), source, target)
    assert np.linalg.det(turned) == 1 and turned["xyz".index(source), "xyz".index(target)] == 1
    assert (turn_up(turned, target, source) == np.eye(3)).all()


def test_csv_cells_cannot_become_formulas(tmp_path):
    write_csv(tmp_path / "a.csv", [["=A1", '<b>&",', -0.5, "@x"]])
    with open(tmp_path / "a.csv", newline="") as file:
        assert list(csv.reader(file)) == [["'=A1", '<b>&",', "-0.5", "'@x"]]


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        (["Straße", "niño", "étagère", "dør"], "cp1252"),
        (["стол", "стул", "дверь"], "cp1251"),
        (["кружка", "коробка"], "cp1251"),
        (["krzesło", "stół", "łóżko"], "cp1250"),
        (["椅子", "机", "ドア"], "cp932"),
        (["汽车", "行人", "建筑"], "gbk"),
        (["의자", "책상", "문"], "cp949"),
        (["Tür", "стул"], "utf-16-le"),
    ],
)
def test_names_survive_their_code_page(tmp_path, names, encoding):
    (tmp_path / "classes.txt").write_bytes("\r\n".join(names).encode(encoding))
    assert read_class_names(tmp_path / "classes.txt")[0] == names


def test_files_that_need_converting_are_named_unless_they_have_been(tmp_path, caplog):
    for name in ("done.blend", "done.glb", "left.fbx"):
        (tmp_path / name).touch()
    assert find_files(tmp_path, MESH_SUFFIXES) == [tmp_path / "done.glb"]
    assert "1 file(s)" in caplog.text and "left.fbx; import it into Blender" in caplog.text
