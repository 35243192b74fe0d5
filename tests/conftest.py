import gc
import os
import tarfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that the test files imported


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TERCET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def unpack(archive, tmp_path_factory):
    if not archive.exists():
        pytest.skip(f"the real data set {archive.name} is not beside this checkout")
    folder = tmp_path_factory.mktemp("real")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return folder / archive.name.split(".")[0]


@pytest.fixture(scope="session")
def real_meshes(tmp_path_factory):
    return unpack(SHARED / "meshes" / "meshes.tar.xz", tmp_path_factory)


@pytest.fixture(scope="session")
def real_scenes(tmp_path_factory):
    return unpack(SHARED / "scenes" / "osd.tar.xz", tmp_path_factory)


@pytest.fixture(scope="session")
def real_rooms(tmp_path_factory):
    return unpack(SHARED / "rooms" / "rooms.tar.xz", tmp_path_factory)
