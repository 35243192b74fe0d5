import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file
from tiny_models import hub_models  # noqa: F401

from tercet.common.errors import UserError
from tercet.models import hub


@pytest.mark.parametrize("damage", ["renamed", "reshaped"])
def test_a_tower_whose_tensors_do_not_fit_is_refused(damage, hub_models, tmp_path):  # noqa: F811
    folder = shutil.copytree(hub_models["bert"], tmp_path / "bert")
    tensors = load_file(folder / "model.safetensors")
    name = next(name for name in tensors if name.endswith("query.weight"))
    tensor = tensors.pop(name).clone()
    tensors |= {"other": tensor} if damage == "renamed" else {name: tensor[:2]}
    save_file(
        {name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.safetensors", {"format": "pt"}
    )
    with pytest.raises(UserError, match="query.weight and 0 more would be random"):
        hub.load_frozen(str(folder))


def test_a_downloaded_tower_loads_at_its_pinned_revision_without_the_network(hub_models, tmp_path, monkeypatch):  # noqa: F811
    name, revision = next(iter(hub.REVISIONS.items()))
    shutil.copytree(hub_models["bert"], Path(tmp_path, f"models--{name.replace('/', '--')}", "snapshots", revision))
    asked = []
    monkeypatch.setattr("socket.getaddrinfo", lambda *address, **_: asked.append(address) or [])
    assert hub.load_pretrained(name, "AutoModel", cache_dir=tmp_path).config.hidden_size == 8
    assert hub.load_pretrained(name, "AutoTokenizer", cache_dir=tmp_path)("mug")["input_ids"] == [2, 12, 3]
    assert not asked
