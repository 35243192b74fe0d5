"""A stand-in for SSTNet's checkpoint is built from its documented names and shapes, and run with dense convolutions."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import train_seg
from tercet.common.config import find_config, from_dict, read_config
from tercet.common.config.cli import parse_args
from tercet.datasets.io import write_cloud
from tercet.datasets.seg.scannet import CLASSES
from tercet.models.seg.batch import collate, encode_scene
from tercet.models.seg.network import SSTNet
from tercet.models.seg.released import translate_released


@pytest.fixture(scope="module")
def released():
    torch.manual_seed(0)
    state = {}

    def norm(name, width):
        state.update({f"{name}.{key}": torch.rand(width) + 0.5 for key in ("weight", "running_var")})
        state.update({f"{name}.{key}": torch.randn(width) / 5 for key in ("bias", "running_mean")})
        state[f"{name}.num_batches_tracked"] = torch.tensor(1)

    def conv(name, k, width_in, width_out):
        state[f"{name}.weight"] = torch.randn(k, k, k, width_in, width_out) / (k**3 * width_in) ** 0.5

    def linear(name, width_in, width_out):
        state.update({f"{name}.weight": torch.randn(width_out, width_in) / 6, f"{name}.bias": torch.randn(width_out)})

    def block(name, width_in, width):
        norm(f"{name}.conv_branch.0", width_in), conv(f"{name}.conv_branch.2", 3, width_in, width)
        norm(f"{name}.conv_branch.3", width), conv(f"{name}.conv_branch.5", 3, width, width)
        if width_in != width:
            conv(f"{name}.i_branch.0", 1, width_in, width)

    def unet(name, width, *deeper):
        block(f"{name}.blocks.block0", width, width), block(f"{name}.blocks.block1", width, width)
        if deeper:
            norm(f"{name}.conv.0", width), conv(f"{name}.conv.2", 2, width, deeper[0])
            norm(f"{name}.deconv.0", deeper[0]), conv(f"{name}.deconv.2", 2, deeper[0], width)
            block(f"{name}.blocks_tail.block0", 2 * width, width), block(f"{name}.blocks_tail.block1", width, width)
            unet(f"{name}.u", *deeper)

    conv("input_conv.0", 3, 6, 32), unet("unet", 32, 64, 96, 128, 160), norm("output_layer.0", 32)
    linear("linear.0", 32, 32), norm("linear.1", 32), linear("linear.3", 32, 20)
    linear("offset.0", 32, 32), norm("offset.1", 32), linear("offset_linear", 32, 3)
    for i in range(2):
        linear(f"superpoint_linear.{i}.FC", 32, 32), norm(f"superpoint_linear.{i}.norm", 32)
    for i, widths in enumerate([(116, 256), (256, 512), (512, 512)]):
        linear(f"fusion_linear.{i}.FC", *widths), norm(f"fusion_linear.{i}.norm", widths[1])
    linear("fusion_linear.3.FC", 512, 1)
    for i, widths in enumerate([(58, 128), (128, 128), (128, 1)], 1):
        state.update(
            {f"refine_gcn.gc{i}.weight": torch.randn(widths), f"refine_gcn.gc{i}.bias": torch.randn(widths[1])}
        )
    unet("score_unet", 32, 64), norm("score_outputlayer.0", 32), linear("score_linear", 32, 1)
    return state


def dense_heads(state, x, mask):
    def norm(name, x):
        parts = [state[f"{name}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")]
        return F.batch_norm(x, *parts, eps=1e-4).relu()

    def conv(name, x, **options):
        return F.conv3d(x, state[f"{name}.weight"].permute(4, 3, 0, 1, 2), **options)

    def blocks(name, x, mask):
        for block in (f"{name}.block0", f"{name}.block1"):
            y = conv(f"{block}.conv_branch.2", norm(f"{block}.conv_branch.0", x) * mask, padding=1)
            y = conv(f"{block}.conv_branch.5", norm(f"{block}.conv_branch.3", y) * mask, padding=1)
            x = y + (x if x.shape == y.shape else conv(f"{block}.i_branch.0", x))
        return x

    def unet(name, x, mask):
        x = blocks(f"{name}.blocks", x, mask)
        if f"{name}.conv.2.weight" not in state:
            return x
        y = unet(f"{name}.u", conv(f"{name}.conv.2", norm(f"{name}.conv.0", x) * mask, stride=2), F.max_pool3d(mask, 2))
        y = F.conv_transpose3d(
            norm(f"{name}.deconv.0", y), state[f"{name}.deconv.2.weight"].permute(3, 4, 0, 1, 2), stride=2
        )
        return blocks(f"{name}.blocks_tail", torch.cat([x, y], 1), mask)

    def linear(name, x):
        return F.linear(x, state[f"{name}.weight"], state[f"{name}.bias"])

    x = norm("output_layer.0", unet("unet", conv("input_conv.0", x, padding=1), mask))[0].movedim(0, -1)[mask[0, 0] > 0]
    logits = linear("linear.3", norm("linear.1", linear("linear.0", x)))
    return logits, linear("offset_linear", norm("offset.1", linear("offset.0", x)))


def test_it_loads_whole_and_computes_what_dense_layers_do(released):
    config = from_dict(train_seg.Config, read_config(find_config("seg/scannet", "seg"), "seg"))
    model = SSTNet(config.model, config.group, CLASSES.stuff).eval()
    model.load_state_dict(translate_released(released))
    rng = np.random.default_rng(0)
    batch = collate(
        [encode_scene(config.model, rng.random((900, 3)) * 0.31, rng.random((900, 3)), np.arange(900) // 9)]
    )
    x = torch.zeros(1, 16, 16, 16, 7)
    x[tuple(batch.coords.T)] = F.pad(batch.features, (0, 1), value=1)
    out = model.infer(batch)
    expected = dense_heads(released, *x.movedim(-1, 1).split(6, 1))
    torch.testing.assert_close((out.logits, out.offsets), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("axes", [(0, 1, 2, 4, 3), (4, 0, 1, 2, 3)])
def test_later_spconv_layouts_give_the_same_weights(released, axes):
    later = {name: tensor.permute(axes) if tensor.ndim == 5 else tensor for name, tensor in released.items()}
    later |= {name: released[name].reshape(later[name].shape) for name in released if "i_branch" in name}
    torch.testing.assert_close(translate_released(later), translate_released(released))


def test_predict_takes_the_file_as_it_is(released, tmp_path):
    torch.save({"meta": {"epoch": 512}, "model": released}, tmp_path / "sstnet.pth")
    write_cloud(tmp_path / "room.ply", np.random.default_rng(0).random((500, 3)) / 3)
    words = (
        f"predict --weights {tmp_path}/sstnet.pth --input {tmp_path}/room.ply --out {tmp_path}/out model.backend=torch"
    )
    assert train_seg.main(parse_args("seg", None, words.split())) == 0
    assert json.loads((tmp_path / "out" / "room.json").read_text())["points"] == 500
