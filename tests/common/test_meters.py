import io
import sys

import pytest
import torch

from tercet.common.compiling import compiler
from tercet.common.distributed import World
from tercet.common.logs import start_logging
from tercet.common.meters import AverageMeter, ProgressMeter


@pytest.mark.parametrize("terminal", [False, True])
def test_meters_weigh_by_count_and_draw_a_bar_only_on_a_terminal(terminal, monkeypatch):
    meter = AverageMeter()
    meter.update(torch.tensor(1.0), 3)
    meter.update(5.0)
    assert meter.average == 2
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stdout", screen)
    start_logging()
    progress = ProgressMeter(World())
    progress.begin(0, 10)
    progress.display(1, 10, 0, {})
    progress.update({"loss": 0.5})
    progress.display(5, 10, 0, progress.averages())
    progress.close()
    assert ("\r" in screen.getvalue()) == terminal == ("step 5/10  loss 0.5  eta" not in screen.getvalue())


def test_the_time_left_leaves_out_the_start_and_any_compiling(monkeypatch, capsys):
    start_logging()
    progress, clock = ProgressMeter(World()), [0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    monkeypatch.setattr(compiler, "last_busy", -1)
    progress.begin(0, 100)
    for step, clock[0], compiler.last_busy in ((10, 90, 80), (20, 100, 80), (30, 170, 160), (40, 180, 160)):
        progress.display(step, 100, 0, {})
    assert [line.partition("eta ")[2] for line in capsys.readouterr().out.splitlines()] == [
        "",
        "01:20",
        "01:10",
        "01:00",
    ]
