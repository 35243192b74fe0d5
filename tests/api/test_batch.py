"""No command loses an earlier result, or a user's file. The "model" here copies its input."""

import csv
import errno
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import pytest

from tercet.api.batch import Batch, write_rows
from tercet.api.inputs import list_inputs
from tercet.api.outputs import Outputs
from tercet.common.distributed import World
from tercet.common.errors import UserError, reading
from tercet.common.exits import Stopped


def given(path, text=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text or path.parent.name)
    return path


def predict(out, *inputs, endings=(".obj",), meanwhile=lambda path: None, pieces=None, task="mesh", overwrite=False):
    def make(path, folder, stem):
        with reading(path):
            text = path.read_text()
        meanwhile(path)
        for ending in endings:
            (folder / (stem + ending)).write_text(text)
        for number in range(pieces or 0):
            given(folder / stem / f"{number}.ply")
        return {"rows": [{"file": str(path), "text": text}]}

    outputs = Outputs(out, task, World(), overwrite)
    batch = Batch(outputs, list_inputs(inputs, [".ply"], outputs), endings, ["table.csv"])
    return batch.run(make, lambda folder, summaries: write_rows(folder / "table.csv", summaries)).exit_status()


def rows(out, name="table.csv"):
    return [row["text"] for row in csv.DictReader((out / name).read_text().splitlines())]


def meshes(out):
    return {path.name: path.read_text() for path in out.glob("*.obj")}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("endings", [[".obj"], []], ids=["files", "rows alone"])
def test_a_table_keeps_its_rows_through_a_typo_another_command_and_ctrl_c(endings, tmp_path, out):
    a, b, c = (given(tmp_path / f"{name}.ply", name) for name in "abc")
    predict(out, a, b, endings=endings)
    assert predict(out, tmp_path / "typo.ply", endings=endings) == 2 and rows(out) == ["a", "b"]
    predict(out, c, endings=endings)

    def ctrl_c(path):
        if path == b:
            raise Stopped(signal.SIGINT)

    with pytest.raises(Stopped, match="after 1 of 3 files"):
        predict(out, given(a, "new"), b, c, endings=endings, meanwhile=ctrl_c)
    assert rows(out) == ["new", "b", "c"]


def test_a_result_that_was_deleted_loses_its_row(tmp_path, out):
    a, b = (given(tmp_path / f"{name}.ply", name) for name in "ab")
    predict(out, a)
    (out / "a.obj").unlink()
    predict(out, b)
    predict(tmp_path / "rows", a, endings=[])
    (tmp_path / "rows/table.csv").unlink()
    predict(tmp_path / "rows", b, endings=[])
    assert rows(out) == rows(tmp_path / "rows") == ["b"]


def test_a_result_is_replaced_only_by_the_same_inputs_also_after_a_move(tmp_path):
    home = tmp_path / "home"
    monday, tuesday = (given(home / day / "scan.ply") for day in ("monday", "tuesday"))
    for inputs in ([monday.parent], [tuesday.parent], [tuesday, monday], [tuesday, tuesday.parent]):
        predict(home / "out", *inputs, overwrite=len(inputs) == 1)
        assert meshes(home / "out").items() <= {"scan.obj": "monday", "scan-2.obj": "tuesday"}.items()
    moved = home.rename(tmp_path / "moved")
    predict(moved / "out", given(moved / "tuesday/scan.ply", "again"))
    assert meshes(moved / "out") == {"scan.obj": "monday", "scan-2.obj": "again"}
    assert rows(moved / "out") == ["monday", "again"]


@pytest.mark.skipif(os.name != "posix", reason="forks")
def test_two_commands_at_once_keep_all_results(tmp_path, out):
    context = multiprocessing.get_context("fork")
    both_running = context.Barrier(2, timeout=60)
    jobs = []
    for day in ("monday", "tuesday"):
        files = [given(tmp_path / day / f"{number}.ply", f"{day} {number}") for number in range(5)]
        jobs.append(
            context.Process(target=predict, args=[out, *files], kwargs={"meanwhile": lambda _: both_running.wait()})
        )
        jobs[-1].start()
    for job in jobs:
        job.join()
    assert len(set(rows(out))) == 10 and sorted(meshes(out).values()) == sorted(rows(out))


def test_a_users_file_another_tasks_and_an_edited_result_stay(tmp_path, out):
    a = given(tmp_path / "a.ply", "a")
    given(out / "table.csv", "file,text\r\nmine,mine\r\n")
    with pytest.raises(UserError, match="table.csv would be replaced.*--overwrite"):
        predict(out, a)
    predict(out, a, overwrite=True)
    with pytest.raises(UserError, match="train_seg.py did not write that"):
        predict(out, a, task="seg")
    given(out / "a.obj", "edited")
    with pytest.raises(UserError, match="a.obj would be replaced"):
        predict(out, a)
    assert meshes(out) == {"a.obj": "edited"}


def test_what_is_edited_while_a_batch_runs_stays_and_the_rest_is_done(tmp_path, out):
    a, b = (given(tmp_path / f"{name}.ply", name) for name in "ab")
    predict(out, a)
    status = predict(out, a, b, meanwhile=lambda _: [given(out / name, "edited") for name in ("a.obj", "table.csv")])
    assert status == 2 and meshes(out) == {"a.obj": "edited", "b.obj": "b"}
    assert (out / "table.csv").read_text() == "edited" and rows(out, "table-2.csv") == ["a", "b"]


@pytest.mark.skipif(os.name != "posix", reason="forks")
@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_after_a_fault_at_any_rename_the_same_command_finishes(fault, tmp_path):
    a = given(tmp_path / "a.ply", "old")
    predict(tmp_path / "first", a, endings=[".obj", ".mtl"])
    given(a, "new")

    def faulty(out, renames):
        replace = os.replace

        def counted(*paths):
            replace(*paths)
            if renames.pop():
                if fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError(errno.ENOSPC, "No space left on device")

        os.replace = counted
        predict(out, a, endings=[".obj", ".mtl"])

    for number in range(5):
        out = shutil.copytree(tmp_path / "first", tmp_path / str(number))
        job = multiprocessing.get_context("fork").Process(target=faulty, args=[out, [True] + [False] * number])
        job.start()
        job.join()
        assert job.exitcode != 0
        assert predict(out, a, endings=[".obj", ".mtl"]) == 0
        assert meshes(out) == {"a.obj": "new"} and rows(out) == ["new"]


def test_pieces_inside_the_input_folder_are_no_inputs_and_earlier_ones_go(tmp_path, out):
    given(tmp_path / "a.ply", "a")
    for pieces in (3, 2):
        predict(out, tmp_path, endings=[".ply"], pieces=pieces)
    assert {path.relative_to(out).as_posix() for path in out.rglob("*.ply")} == {"a.ply", "a/0.ply", "a/1.ply"}


def test_the_longest_name_gets_a_result_and_a_longer_one_stops_no_other(tmp_path, out):
    longest = given(tmp_path / ("é" * 125 + ".ply"), "long")
    assert predict(out, tmp_path / ("x" * 300), longest, endings=[".obj", ".lod100.obj"]) == 2
    assert rows(out) == ["long"] and len(meshes(out)) == 2


def test_an_out_that_cannot_be_written_to_is_refused_before_the_work(tmp_path, out, monkeypatch):
    a = given(tmp_path / "a.ply")
    out.mkdir()

    def read_only(path, *_, **__):  # as the rights of a folder do not bind root
        raise OSError(errno.EROFS, "Read-only file system", path)

    monkeypatch.setattr(os, "mkdir", read_only)
    with pytest.raises(UserError, match="cannot be written to"):
        predict(out, a, meanwhile=pytest.fail)


def test_an_input_is_never_replaced_under_any_name(tmp_path, out):
    (link := tmp_path / "scan.ply").symlink_to(given(out / "scan.obj"))
    with pytest.raises(UserError, match="is an input"):
        predict(out, link, overwrite=True)


def test_a_repeat_looks_at_each_file_a_few_times(tmp_path, out, monkeypatch):
    files = [given(tmp_path / f"in/{number}/scan.ply") for number in range(100)]
    predict(out, *files)
    calls, stat = [], Path.stat
    monkeypatch.setattr(Path, "stat", lambda path, **options: calls.append(1) or stat(path, **options))
    predict(out, *files)
    assert len(calls) < 30 * len(files) and len(meshes(out)) == len(files)
