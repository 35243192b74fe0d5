import os
import shutil

import numpy as np

from tercet.datasets.io import write_cloud
from tercet.datasets.seg.dataset import WholeScenes, open_source
from tercet.datasets.seg.scene import DataConfig


def test_it_follows_contents_of_the_same_size_and_date_but_not_the_folder(tmp_path):
    def fingerprint(folder):
        return WholeScenes(open_source(DataConfig(path=str(folder))).splits["train"]).fingerprint()

    points, path = np.random.default_rng(0).random((20, 3)), tmp_path / "a/train/room.ply"
    write_cloud(path, points, fields={"label": np.arange(20) % 2})
    before, status = fingerprint(tmp_path / "a"), path.stat()
    assert fingerprint(shutil.copytree(tmp_path / "a", tmp_path / "b")) == before
    write_cloud(path, points, fields={"label": np.arange(20) // 10})
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [key for key, value in fingerprint(tmp_path / "a").items() if value != before[key]] == ["contents"]
