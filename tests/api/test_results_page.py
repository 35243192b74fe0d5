import os
import shutil
import subprocess

import numpy as np
import pytest

from tercet.api.pages import page_row, write_page

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_browser_builds_one_page_of_a_thousand_rows_and_shows_names_as_text(tmp_path):
    row = page_row("</script><b>bold", {"faces": 12, "closed": True}, ["<i>open"], {"input": np.zeros((8, 4, 3), "u1")})
    write_page(tmp_path / "meshes.html", [row] * 1000)
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *flags, f"--user-data-dir={tmp_path}/user", "--dump-dom", (tmp_path / "meshes.html").as_uri()]
    page = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    assert page.count("<h2>&lt;/script&gt;&lt;b&gt;bold</h2>") == page.count("<dd>yes</dd>") == 25
    assert "1–25 of 1000" in page and "<b>" not in page and "<i>" not in page
