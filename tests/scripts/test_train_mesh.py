import csv
import json

import numpy as np
import pytest
import trimesh
from PIL import Image
from safetensors.torch import load_file
from solids import BOX

import tercet
from benchmarks.launch import ROOT, launch
from tercet.common.logs import read_metrics
from tercet.common.shipped import FOLDER
from tercet.datasets.io import write_cloud, write_mesh
from tercet.datasets.render import render_mesh
from tercet.datasets.scanner import scan_mesh
from tercet.datasets.shapes import make_shape
from tercet.models.geometry.triangles import sample_surface

TINY = ["--config", ROOT / "tests/configs/mesh.yaml"]
LEARNS = [
    "tokenizer.bins=128",
    "data.points=2048",
    "model.head_width=32",
    "train.max_steps=80",
    "predict.max_faces=300",
]


def mesh(*words, status=0, ranks=1):
    output = launch("mesh", words, ranks).finish(status)
    assert "Traceback" not in output
    return output


def scores(out):
    return json.loads((out / "eval.json").read_text())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meshes é")
    for number, split in enumerate(["train"] * 12 + ["val"] * 2 + ["test"] * 3):
        shape = make_shape(("table", "bottle", "tree")[number % 3], np.random.default_rng(number))
        write_mesh(folder / split / f"{number}.obj", shape.vertices * 100 + 7, shape.faces)
    (folder / "test/cut.ply").write_text("ply\nformat ascii 1.0\n")
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    mesh(
        *TINY,
        *LEARNS,
        "--data",
        data,
        "--out",
        out,
        "train.sample_every=60",
        "train.save_every=0",
        "train.eval_every=99",
        "eval.pictures=1",
    )
    return out


def test_a_run_writes_what_the_design_lists(run):
    names = {
        "config.yaml",
        "log.txt",
        "metrics.jsonl",
        "model.safetensors",
        "best.safetensors",
        "eval.json",
        "report.html",
    }
    assert names <= {path.name for path in run.iterdir()}
    assert {"loss_ce", "loss_kl", "lr", "grad_norm", "data_time", "step_time", "memory_gb"} <= read_metrics(run)[
        0
    ].keys()
    for folder in ("step-60", "eval"):
        assert {path.name for path in (run / "samples" / folder).iterdir()} == {
            "0-12.png",
            "0-12.truth.obj",
            "0-12.result.obj",
        }


@pytest.mark.parametrize("decoder", ["face", "token"])
def test_ranks_and_accumulation_equal_one_large_batch(decoder, tmp_path):
    losses = []
    for ranks, batch, accumulate in ((2, 4, 1), (1, 8, 1), (1, 4, 2)):
        out, sizes = tmp_path / f"{ranks}{batch}", [f"train.batch_size={batch}", f"train.accumulate={accumulate}"]
        mesh(
            *TINY, *sizes, "--out", out, f"model.decoder={decoder}", "model.dropout=0", "train.max_steps=6", ranks=ranks
        )
        losses.append([record["loss"] for record in read_metrics(out)])
    assert losses[0] == pytest.approx(losses[1], abs=1e-4) and losses[2] == pytest.approx(losses[1], abs=1e-4)


@pytest.mark.slow
def test_evaluation_is_the_same_on_two_ranks_and_depends_on_the_input(run, data, tmp_path):
    for name, ranks in (("one", 1), ("two", 2)):
        output = mesh("eval", "--weights", run, "--out", tmp_path / name, "eval.mode=generate", ranks=ranks)
        assert output.count("skips unreadable sample") == 1 and "cut.ply" in output
    mesh("eval", "--weights", run, "--out", tmp_path / "mixed", "eval.shuffle=true", "data.split=val")
    one, two = scores(tmp_path / "one"), scores(tmp_path / "two")
    assert one.pop("intervals")["chamfer"] == pytest.approx(two.pop("intervals")["chamfer"], rel=1e-5)
    assert {(it.pop("weights"), it.pop("data")) for it in (one, two)} == {(str(run / "best.safetensors"), str(data))}
    assert {**one, "seconds": 0, "split": 0} == pytest.approx({**two, "seconds": 0, "split": 0}, rel=1e-5)
    assert (one["samples"], one["unreadable"]) == (3, 1) and one["chamfer"] < min(0.01, one["hull_chamfer"] / 2)
    assert one["crossing"] == 0 and one["watertight"] == 1 and one["inward"] < 0.01
    assert sum(one[f"route_{route}"] for route in ("decoder", "rebuilt", "classical")) == pytest.approx(1)
    assert scores(tmp_path / "mixed")["bits_per_face"] > 1.5 * scores(run)["bits_per_face"]


def test_predict_does_the_good_files_and_eval_scores_them(run, data, tmp_path):
    truth = trimesh.load(data / "test/15.obj")
    write_cloud(
        tmp_path / "in/a/15.ply", sample_surface(truth.vertices, truth.faces, 5000, np.random.default_rng(0))[0]
    )
    truth.export(tmp_path / "in/15.stl")
    (tmp_path / "in/bad.xyz").write_text("1 2 3\n4 5 6\n7 8 8\n0 9 0\n")
    output = mesh("predict", "--weights", run, "--input", tmp_path / "in", "--out", tmp_path / "out", status=2)
    assert "bad.xyz: a cloud needs at least 16" in output and output.count("of the diagonal from its input") == 2
    for name in ("15.obj", "15-2.obj"):
        np.testing.assert_allclose(trimesh.load(tmp_path / "out" / name).bounds, truth.bounds, atol=0.03 * truth.scale)
    assert "3 of 4 meshes have no prediction" in mesh(
        "eval", "--input", tmp_path / "out", "--data", data, "--out", tmp_path
    )
    assert scores(tmp_path)["samples"] == 1 and scores(tmp_path)["chamfer"] < 0.01
    assert "would overwrite it" in mesh(
        "predict", "--weights", run, "--input", tmp_path / "out/15.obj", "--out", tmp_path / "out", status=2
    )


def test_a_scan_becomes_closed_quads_and_the_table_says_so(run, tmp_path):
    box = trimesh.creation.box([3, 2, 1]).apply_translation([0, 0, 5])
    points = scan_mesh(box.vertices, box.faces, np.random.default_rng(0), 6000, strays=0).points
    write_cloud(tmp_path / "box.ply", np.vstack([points, np.zeros((900, 3)), [[90, 0, 0]]]))
    output = mesh("predict", "--weights", run, "--input", tmp_path / "box.ply", "--out", tmp_path, "predict.quads=true")
    (row,) = csv.DictReader((tmp_path / "meshes.csv").open())
    made, lines = trimesh.load(row["output"]), (tmp_path / "box.obj").read_text().splitlines()
    assert list(row)[:6] == ["file", "output", "faces", "distance", "closed", "route"]
    assert made.is_volume and made.volume == pytest.approx(6, rel=0.03) and int(row["faces"]) == len(made.faces)
    assert int(row["quads"]) == sum(line[0] == "f" and len(line.split()) == 5 for line in lines) >= 4
    assert row["closed"] == "true" and f"closed, route {row['route']}" in output and 901 <= int(row["dropped"]) < 910


def test_a_completion_run_learns_is_scored_and_takes_the_shipped_ones_place(data, tmp_path):
    tiny = ["completion.cells=16", "completion.width=8", "completion.depth=1", "train.batch_size=2", "optim.lr=0.02"]
    brief = [
        "train.max_steps=48",
        "optim.warmup_steps=2",
        "train.log_every=8",
        "train.eval_every=99",
        "eval.pictures=0",
    ]
    run = tmp_path / "run"
    mesh("--config", "mesh/complete", "--data", data, "--out", run, *tiny, *brief, "data.workers=0", ranks=2)
    losses = [record["loss"] for record in read_metrics(run) if record["split"] == "train"]
    assert np.mean(losses[-2:]) < 0.8 * losses[0]
    mesh(
        "eval",
        "--weights",
        run,
        "--data",
        data,
        "data.split=val",
        "eval.mode=generate",
        "eval.limit=1",
        "predict.route=classical",
    )
    assert {"corners", "creases", "hull_chamfer"} < scores(run).keys() and scores(run)["chamfer"] < 0.1

    points = scan_mesh(*BOX, np.random.default_rng(0), 1000, np.array([[3, 3, 3]]), strays=0).points
    settings = {"route": "classical", "closed": True}
    own, named, shipped = (
        tercet.load(weights, predict=settings | more).predict(points).vertices
        for weights, more in ((run, {}), ("pretrained/mesh", {"completion": str(run)}), ("pretrained/mesh", {}))
    )
    assert np.array_equal(own, named) and not np.array_equal(own, shipped)
    with pytest.raises(ValueError, match="holds a decoder"):
        tercet.load("pretrained/mesh", predict={"completion": "pretrained/mesh"})


def test_the_shipped_completion_network_is_a_warm_start(data, tmp_path):
    brief = ["train.max_steps=1", "train.batch_size=2", "data.workers=0", "eval.mode=none", "eval.pictures=0"]
    mesh("--config", "mesh/complete", "--weights", "pretrained", "--data", data, "--out", tmp_path, *brief)
    started = load_file(tmp_path / "model.safetensors")["positions"]
    assert (started - load_file(FOLDER / "complete.safetensors")["positions"]).abs().max() < 0.01


def test_inspect_reports_and_writes_the_round_trip(tmp_path):
    box = trimesh.creation.box([2, 4, 6])
    write_mesh(tmp_path / "box.obj", box.vertices + 1e6, np.concatenate([box.faces, box.faces[:2], [[0, 0, 1]]]))
    output = mesh(
        "inspect", "--input", tmp_path / "box.obj", tmp_path / "absent.ply", "--out", tmp_path / "out", status=2
    )
    good, bad = map(json.loads, output.splitlines())
    assert [good[key] for key in ("kind", "faces", "tokens", "steps")] == ["mesh", 12, 55, 15] and "error" in bad
    assert trimesh.load(tmp_path / "out/box.obj").apply_translation([-1e6] * 3).volume == pytest.approx(48, rel=0.02)


def test_both_image_routes_train_and_predict_from_a_photo(run, tmp_path):
    blind = [*TINY, "model.local=false", "model.outline_bins=4", "train.max_steps=2"]
    assert "mesh/latent" in mesh(*blind, "model.condition=flow", "--out", tmp_path / "flow", status=2)
    mesh(*blind, "--out", tmp_path / "latent", "eval.mode=none")
    shape = make_shape("chair", np.random.default_rng(0))
    Image.fromarray(render_mesh(shape.vertices, shape.faces)).save(tmp_path / "photo.png")
    for route in ("image", "flow"):
        out = tmp_path / route
        output = mesh(
            *blind, f"model.condition={route}", "--weights", tmp_path / "latent", "--out", out, "eval.pictures=1"
        )
        assert "warm start" in output and list(out.glob("samples/eval/*.png"))
        asset = ["predict.format=glb", "predict.texture=64", "predict.lods=[8]"]
        mesh("predict", "--weights", out, "--input", tmp_path / "photo.png", "--out", out, *asset)
        made, level = (trimesh.load(out / name, force="mesh") for name in ("photo.glb", "photo.lod8.glb"))
        assert len(made.faces) > 0 and len(level.faces) <= 8
        red, _, blue = np.asarray(made.visual.material.baseColorTexture).mean((0, 1))
        assert blue > red + 8  # the photograph's clay
    given, kept = (load_file(tmp_path / name / "model.safetensors") for name in ("latent", "flow"))
    assert all(value.equal(kept[name]) for name, value in given.items())
    start = ["--weights", tmp_path / "latent", "--out", tmp_path / "two", "eval.mode=none"]
    mesh(*blind, "model.condition=flow", *start, ranks=2)  # each rank calibrates on its half
    assert kept["flow.mean"].any() and load_file(tmp_path / "two/model.safetensors")["flow.mean"].equal(
        kept["flow.mean"]
    )


def test_a_model_with_no_condition_makes_different_meshes(tmp_path):
    mesh(
        *TINY,
        "model.condition=none",
        "model.decoder=token",
        "tokenizer.kind=plain",
        "--out",
        tmp_path,
        "train.max_steps=2",
    )
    mesh("predict", "--weights", tmp_path, "--out", tmp_path / "out", "predict.count=2")
    assert len({path.read_text() for path in (tmp_path / "out").glob("*.obj")}) == 2


@pytest.mark.parametrize("family", ["Dinov2", "SiglipVision", "CLIPVision"])
def test_hugging_face_towers_stay_frozen_and_out_of_the_weights(family, tmp_path):
    import torch

    from tercet.models.mesh.networks.encoders import ImageFeatures, is_stored

    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 28, "patch_size": 14}
    getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**sizes)).save_pretrained(tmp_path)
    model = torch.nn.Sequential(ImageFeatures(str(tmp_path), 6))
    features = model(torch.randint(256, (2, 16, 16, 3), dtype=torch.uint8))
    assert features.shape[::2] == (2, 6) and not torch.allclose(features[0], features[1])
    assert all(is_stored(name) == value.requires_grad for name, value in model.named_parameters())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train.epoch=3"], "did you mean 'train.epochs'"),
        (["--data", "/no/such/folder"], "no such folder"),
        (["predict"], "needs --weights"),
        (["loss.kl=[1,2]"], "loss.kl"),
        (["model.heads=5"], "model.heads"),
    ],
)
def test_mistakes_get_one_line(words, message, tmp_path):
    output = mesh(*words, "--out", tmp_path / "out", status=2)
    assert message in output and len(output.splitlines()) == 1 and not (tmp_path / "out").exists()
