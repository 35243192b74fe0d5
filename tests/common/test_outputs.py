import signal
from pathlib import Path

import pytest

from tercet.common.distributed import World
from tercet.common.errors import UserError
from tercet.common.exits import Stopped
from tercet.common.files import unique_stems
from tercet.common.inputs import for_each_input
from tercet.common.outputs import Outputs


def write(out, name, text, task="mesh", **options):
    outputs = Outputs(out, task, World(), **options)
    outputs.claim([out / name])
    with outputs.writing(out / name):
        (out / name).write_text(text)


def test_only_a_scripts_own_unchanged_results_are_replaced(tmp_path):
    write(tmp_path, "a.ply", "first")
    write(tmp_path, "a.ply", "second")
    with pytest.raises(UserError, match="a.ply would be replaced.*--overwrite"):
        write(tmp_path, "a.ply", "another script's", task="seg")
    (tmp_path / "a.ply").write_text("edited")
    with pytest.raises(UserError, match="a.ply would be replaced"):
        write(tmp_path, "a.ply", "third")
    assert (tmp_path / "a.ply").read_text() == "edited"
    write(tmp_path, "a.ply", "third", overwrite=True)
    write(tmp_path, "a.ply", "fourth")


def test_a_failed_write_does_not_adopt_the_users_file_and_a_cut_ledger_is_read(tmp_path):
    write(tmp_path, "a.obj", "ours")
    with (tmp_path / ".tercet-outputs-0").open("a") as ledger:
        ledger.write('\n{"file": "b.o')
    (tmp_path / "b.obj").write_text("mine")
    with pytest.raises(OSError), Outputs(tmp_path, "mesh", World(), overwrite=True).writing(tmp_path / "b.obj"):
        raise OSError
    write(tmp_path, "a.obj", "again")
    write(tmp_path, "a.obj", "and again")
    with pytest.raises(UserError, match="b.obj"):
        write(tmp_path, "b.obj", "ours")


def test_an_input_is_never_replaced_under_any_name(tmp_path):
    (tmp_path / "scan.obj").touch()
    (tmp_path / "link.obj").symlink_to(tmp_path / "scan.obj")
    with pytest.raises(UserError, match="is an input"):
        Outputs(tmp_path, "mesh", World(), overwrite=True).claim([tmp_path / "scan.obj"], [tmp_path / "link.obj"])


def test_checking_earlier_results_takes_time_in_proportion_to_their_number(tmp_path, monkeypatch):
    inputs, targets = ([tmp_path / f"{number}.{end}" for number in range(200)] for end in ("ply", "obj"))
    outputs = Outputs(tmp_path, "mesh", World())
    with outputs.writing(*targets):
        for path in inputs + targets:
            path.touch()
    calls, stat = [], Path.stat
    monkeypatch.setattr(Path, "stat", lambda path, **options: calls.append(1) or stat(path, **options))
    Outputs(tmp_path, "mesh", World()).claim(targets, inputs)
    assert 200 < len(calls) < 20 * 200
    assert unique_stems([Path("a/model.obj")] * 50_000)[-1] == "model-50000"


def test_a_signal_keeps_the_finished_results():
    def work(path, stem):
        if stem == "c":
            raise Stopped(signal.SIGINT)
        return stem

    kept = []
    with pytest.raises(Stopped, match="SIGINT after 2 of 4 files"):
        for_each_input([Path(name) for name in "abcd"], World(), work, kept.extend)
    assert kept == ["a", "b"]
