import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from tercet.common.files import write_json
from tercet.common.report import View, save_gallery, save_table, write_report
from tercet.common.weights import write_weights

NASTY = '<b>&"</script><img src=x onerror="document.title=1">'


@pytest.fixture
def page(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 1, "epoch": 0, "split": "train", "loss": 2.5}\n{"step": 2, "ep')
    write_json(tmp_path / "eval.json", {"samples": 3, NASTY: 0.25})
    save_table(tmp_path, "confusion", NASTY, ["", NASTY], [[NASTY, 3]], heat=True)
    corners = np.eye(3) + 5e6
    views = [View(NASTY, corners, np.array([[0, 1, 2]])), View("cloud", corners, colors=np.eye(3))]
    save_gallery(tmp_path, "shapes", "Shapes", [[*views, View("photo", image=np.zeros((2, 2, 3), np.uint8))]])
    return write_report(tmp_path)


def test_the_page_is_one_offline_file_with_no_users_markup(page):
    text = page.read_text()
    assert "<b>" not in text and text.count("</script>") == 2 and not re.search(r"https?:", text)


def test_scores_come_explained_with_intervals_and_before_the_upkeep_and_stages_are_marked(tmp_path):
    line = '{"step": 4, "split": "train", "data_time": 1, "loss": 2}\n{"step": 4, "split": "val", "accuracy": 0.5}\n'
    for folder in (tmp_path, tmp_path / "align"):
        folder.mkdir(exist_ok=True)
        (folder / "metrics.jsonl").write_text(line)
    write_weights(tmp_path / "after-heads.safetensors", {}, {"step": 2})
    doubt = {"accuracy": {"value": 0.80321, "low": 0.7492, "high": 0.8479, "count": 249}}
    write_json(tmp_path / "eval.json", {"accuracy": 0.80321, "intervals": doubt})
    [run] = json.loads(re.search(r'application/json">(.*?)</script>', write_report(tmp_path).read_text())[1])
    assert run["scores"] == [["accuracy", "0.80 (0.75 to 0.85, n=249)", "Share named correctly"]]
    assert [curve["name"] for curve in run["curves"]] == ["accuracy", "loss", "data_time"]
    assert run["curves"][0]["splits"] == {"val": [[4, 0.5], [8, 0.5]]}
    assert run["stages"] == [[2, "after heads"], [4, "tuning starts"]]


def test_another_programs_report_is_left_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert write_report(tmp_path).read_text() == "mine"


def test_a_browser_shows_names_as_text_and_turns_the_shapes(page, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("no Chromium on PATH")
    probe = """<script>const shape = document.querySelector(".turns"), before = shape.toDataURL();
        shape.onpointermove({buttons: 1, movementX: 40, movementY: 0});
        document.body.dataset.turned = before != shape.toDataURL();</script>"""
    page.write_text(page.read_text() + probe)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    command = [
        browser,
        *flags.split(),
        *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    shown = subprocess.run([*command, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120).stdout
    assert shown.count('&lt;b&gt;&amp;"&lt;/script&gt;') == 5 and "<b>" not in shown
    assert shown.count("<canvas") == 3 and 'data-turned="true"' in shown and "<title>Tercet report" in shown
