"""What clusters do to a run, done to all three scripts with real processes and real signals."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from benchmarks.kills import outcome, wait_for_training
from benchmarks.launch import ROOT, free_port, launch
from tercet.common.logs import read_metrics
from tercet.datasets.io import write_cloud, write_mesh
from tercet.datasets.seg.rooms import make_room
from tercet.datasets.shapes import make_shape

TASKS = ["mesh", "cls", "seg"]
every_task = pytest.mark.parametrize("task", TASKS)


def usually(quick):
    """For a fault that the scripts leave to common/: `make test` tries it on one, and `make test-all` on each."""
    return pytest.mark.parametrize("task", [pytest.param(t, marks=[pytest.mark.slow] * (t != quick)) for t in TASKS])


def arguments(task, out, *more):
    config = ROOT / f"tests/configs/{task}.yaml"
    return ["--config", config, "--out", out, "train.max_steps=10", "train.save_every=3", "train.log_every=2", *more]


def at_call(target, number, action, rank=0):
    """Source that runs `action` on one rank just before the `number`-th call of `target`."""
    return f"""
import os, signal, resource, torch, tercet.common.checkpoints, tercet.common.evaluation, tercet.common.optim
original, calls = {target}, []
def planted(*args, **kwargs):
    calls.append(1)
    if RANK == {rank} and len(calls) == {number}:
        {action}
    return original(*args, **kwargs)
{target} = planted
"""


KILL = "os.kill(os.getpid(), signal.SIGKILL)"
END_STEP = "tercet.common.state.TrainState.count_step"


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    runs = {}

    def run(task, ranks=1):
        if (task, ranks) not in runs:
            runs[task, ranks] = tmp_path_factory.mktemp(f"{task}-{ranks}")
            launch(task, arguments(task, runs[task, ranks]), ranks).finish()
        return runs[task, ranks]

    return run


@every_task
@pytest.mark.parametrize("ranks", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_kills_change_nothing(task, ranks, undisturbed, tmp_path):
    between_steps = at_call(END_STEP, 5, KILL, rank=ranks - 1)
    inside_a_save = at_call("tercet.common.checkpoint_files.sha256", 3, KILL)
    before_the_weights = at_call("tercet.common.checkpoints.write_weights", 2, KILL)
    for fault in (between_steps, inside_a_save, before_the_weights):
        job = launch(task, arguments(task, tmp_path), ranks, fault)
        assert -signal.SIGKILL in job.wait(), job.output
        assert ranks == 1 or fault is not between_steps or "rank 1 has exited" in job.output
    assert "resumed from" in launch(task, arguments(task, tmp_path), ranks).finish()
    assert outcome(tmp_path) == outcome(undisturbed(task, ranks))
    assert [record["step"] for record in read_metrics(tmp_path) if record["split"] == "train"] == [2, 4, 6, 8, 10]
    assert not list(tmp_path.rglob(".*partial"))


@usually("cls")
def test_a_signal_to_one_rank_stops_all_at_one_step_and_also_in_evaluation(task, undisturbed, tmp_path):
    evaluation = "tercet.common.evaluation.EvaluationBatches.__iter__"
    for target, call, number in (
        (END_STEP, 2, signal.SIGTERM),
        (END_STEP, 2, signal.SIGUSR1),
        (evaluation, 1, signal.SIGINT),
    ):
        fault = at_call(target, call, f"os.kill(os.getpid(), {int(number)})", rank=1)
        output = launch(task, arguments(task, tmp_path), 2, fault).finish(128 + number)
        assert f"stopped by {number.name}" in output and "Traceback" not in output
    launch(task, arguments(task, tmp_path), 2).finish()
    assert outcome(tmp_path) == outcome(undisturbed(task, 2))


@every_task
def test_time_limit_saves_and_loader_workers_change_nothing(task, undisturbed, tmp_path):
    output = launch(task, arguments(task, tmp_path, "train.time_limit=1e-6")).finish()
    assert "stopped by train.time_limit: saved step 1" in output
    launch(task, arguments(task, tmp_path, "data.workers=1")).finish()
    assert outcome(tmp_path) == outcome(undisturbed(task))


@usually("seg")
def test_loader_processes_that_are_spawned_change_nothing(task, tmp_path):
    spawn = "import multiprocessing; multiprocessing.set_start_method('spawn', force=True)"
    words = ["data.workers=1", "train.max_steps=2", *["task=align"] * (task == "cls")]
    for name, start in (("spawned", spawn), ("forked", "")):
        launch(task, arguments(task, tmp_path / name, *words), 1, start).finish()
    assert outcome(tmp_path / "spawned") == outcome(tmp_path / "forked")


@pytest.mark.parametrize("ending", [signal.SIGTERM, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)])
def test_a_loader_process_from_a_fork_server_ends_at_its_parents_signal_or_death(ending, tmp_path):
    (tmp_path / "program.py").write_text(f"""
import multiprocessing, os, sys
sys.path.insert(0, {str(ROOT)!r})
from torch.utils.data import DataLoader
from tercet.common.loader import Step, loader_options
if __name__ == "__main__":
    steps = iter(DataLoader([Step()] * 9, multiprocessing_context="forkserver", **loader_options(1)))
    next(steps)
    [worker] = multiprocessing.active_children()
    os.kill(worker.pid if {ending == signal.SIGTERM} else os.getpid(), {int(ending)})
    worker.join()
""")
    done = subprocess.run([sys.executable, tmp_path / "program.py"], capture_output=True, timeout=120)  # waits for all
    assert done.returncode == (0 if ending == signal.SIGTERM else -ending), done.stderr


def test_a_signal_to_the_loader_workers_too_does_not_spoil_the_save(tmp_path):
    fault = "import os; os.setpgid(0, 0)"
    job = launch(
        "mesh", arguments("mesh", tmp_path, "data.workers=1", "data.shapes=4000", "train.max_steps=2000"), 1, fault
    )
    wait_for_training(job, 2)
    sender = f"import os; os.killpg({job.processes[0].pid}, {int(signal.SIGTERM)})"
    subprocess.run([sys.executable, "-c", sender], check=True)
    assert "saved step" in job.finish(128 + signal.SIGTERM, timeout=30)


@usually("cls")
def test_a_rank_that_raises_is_named_and_ends_the_other(task, tmp_path):
    fault = at_call(END_STEP, 2, "raise ZeroDivisionError('planted')", rank=1)
    launch(task, arguments(task, tmp_path), 2, fault).finish(1)
    assert "error on rank 1: ZeroDivisionError: planted" in "".join(
        path.read_text() for path in tmp_path.rglob("log.txt")
    )


@usually("seg")
@pytest.mark.parametrize("damage", ["truncate", "alter"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(task, damage, undisturbed, tmp_path):
    out = shutil.copytree(undisturbed(task), tmp_path / "run")
    path = max((out / "checkpoints").iterdir()) / "state.safetensors"
    content = path.read_bytes()
    path.write_bytes(content[:-100] if damage == "truncate" else content[:-1] + bytes([content[-1] ^ 1]))
    output = launch(task, arguments(task, out)).finish()
    assert "warning: checkpoint" in output and "fails its checksum" in output
    assert outcome(out) == outcome(undisturbed(task))


@usually("mesh")
def test_a_full_disk_keeps_the_last_checkpoint(task, undisturbed, tmp_path):
    # From the second save on, no file may grow past 8 KB: a real failure inside a real write.
    fill = "signal.signal(signal.SIGXFSZ, signal.SIG_IGN); resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))"
    output = launch(
        task, arguments(task, tmp_path), 1, at_call("tercet.common.checkpoints.write_checkpoint", 2, fill)
    ).finish(1)
    assert "free some disk space" in output and "Traceback" not in output
    assert "at step 3" in launch(task, arguments(task, tmp_path)).finish()
    assert outcome(tmp_path) == outcome(undisturbed(task))


POISON = """
import torch, tercet.common.loader
to_device, scale, steps = tercet.common.loader.Step.to, torch.amp.GradScaler.scale, []
def poisoned(scaler, loss):
    if RANK == {rank} and steps[-1].clock.step + 1 in {calls}:
        print("poisoned", steps[-1].parts[0].names[0], flush=True)
        loss = loss * float("nan")
    return scale(scaler, loss)
tercet.common.loader.Step.to = lambda step, device: steps.append(step) or to_device(step, device)
torch.amp.GradScaler.scale = poisoned
"""


@every_task
def test_all_ranks_skip_a_non_finite_step_and_several_stop_the_run(task, tmp_path):
    output = launch(task, arguments(task, tmp_path / "one"), 2, POISON.format(rank=1, calls="[3]")).finish()
    name = output.split("poisoned ")[1].splitlines()[0]
    assert name in output.split("step 3 skipped: non-finite loss or gradient in ")[1].splitlines()[0]
    output = launch(task, arguments(task, tmp_path / "many"), 1, POISON.format(rank=0, calls="range(3, 99)")).finish(1)
    assert "5 non-finite steps in a row" in output
    files = list(tmp_path.rglob("*.safetensors"))
    assert any("many" in path.parts for path in files)
    assert all(tensor.isfinite().all() for path in files for tensor in load_file(path).values())


@every_task
def test_a_val_split_that_cannot_be_read_does_not_cost_the_run(task, tmp_path):
    for number, (split, kind) in enumerate(itertools.product(("train", "val"), ("table", "lamp"))):
        path = tmp_path / "data" / split / kind / f"{number}.ply"
        shape, room = make_shape(kind, np.random.default_rng(0)), make_room((0, number), 1500)
        if task == "seg":
            write_cloud(path, room.points, None, {"label": room.labels, "instance": room.instances})
        else:
            write_mesh(path, shape.vertices, shape.faces)
        if split == "val":
            path.write_bytes(path.read_bytes()[:300])
    output = launch(task, arguments(task, tmp_path / "run", "--data", tmp_path / "data", "train.max_steps=2")).finish()
    assert "goes on without val scores" in output and "2.ply" in output
    assert (tmp_path / "run/model.safetensors").exists() and not (tmp_path / "run/best.safetensors").exists()


@every_task
def test_out_of_memory_names_the_setting(task, tmp_path):
    output = launch(
        task, arguments(task, tmp_path), 1, at_call(END_STEP, 1, "torch.empty(2**60, dtype=torch.uint8)")
    ).finish(1)
    assert "out of memory: lower train.batch_size" in output and "Traceback" not in output


@usually("cls")
def test_a_folder_in_use_is_refused_and_other_files_survive(task, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    first = launch(task, arguments(task, tmp_path), 1, at_call(END_STEP, 3, "os.kill(os.getpid(), signal.SIGSTOP)"))
    try:
        wait_for_training(first, 1)
        impatient = "import tercet.common.run_folder as folder; folder.LOCK_PATIENCE = 0"
        assert "in use by another run" in launch(task, arguments(task, tmp_path), 1, impatient).finish(2)
    finally:
        while first.running:
            first.send(signal.SIGCONT)
            time.sleep(0.05)
    first.finish()
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("task", "model", "data"),
    [
        ("mesh", "model.depth=2", "data.shapes=15"),
        ("cls", "model.embedding=16", "data.builtin_count=6"),
        ("seg", "model.embedding=4", "data.room_points=1400"),
    ],
)
def test_a_resume_with_another_model_or_data_set_is_refused(task, model, data, undisturbed, tmp_path):
    out = shutil.copytree(undisturbed(task), tmp_path / "run")
    for change in (model, data):
        output = launch(task, arguments(task, out, change)).finish(2)
        assert " -> " in output and "Traceback" not in output
    assert (out / "config.yaml").read_text() == (undisturbed(task) / "config.yaml").read_text()
    assert outcome(out) == outcome(undisturbed(task))


def one_step(task, out, *more, fault=""):
    """The gradient of each tensor, as SGD's momentum holds it after one clipped step; cls has two such stages."""
    words = ["train.max_steps=1", "optim.name=sgd", "optim.clip=0.1", "eval.mode=none", *more]
    launch(task, arguments(task, out, *words, *["model.stage_shares=[0,0]"] * (task == "seg")), 2, fault).finish()
    slots = {}
    for folder in out.rglob("step-*"):
        for path in sorted(folder.glob("*.safetensors")):  # shards in the order of their rows
            for name, rows in load_file(path).items():
                slots.setdefault((folder.parent.parent == out, name), []).append(rows.flatten())
    norms = [record["grad_norm"] for path in sorted(out.rglob("metrics.jsonl")) for record in read_metrics(path.parent)]
    return {key: torch.cat(rows) for key, rows in slots.items() if key[1].endswith("momentum_buffer")}, norms


@every_task
def test_sharding_gives_the_gradients_of_ddp(task, tmp_path):
    # Shards sum the gradient's norm in another order. Training can amplify that last bit tenfold a step, so later
    # losses say little; the first gradient says all.
    expected = one_step(task, tmp_path / "ddp")
    assert len(expected[0]) > 10 and min(expected[1]) > 0.1  # so it was clipped
    same = partial(torch.testing.assert_close, expected=expected, rtol=1e-3, atol=2e-6)
    same(one_step(task, tmp_path / "sharded", "train.shard=true"))
    if task == "cls":
        wrong = at_call("torch.nn.utils.clip_grad_norm_", 1, "args = [*args[0]], args[1]; args[0][-1].grad.mul_(1.05)")
        with pytest.raises(AssertionError, match="not close"):
            same(one_step(task, tmp_path / "wrong", "train.shard=true", fault=wrong))


@usually("mesh")
def test_a_sharded_run_resumes_exactly_and_extends_on_another_number_of_processes(task, undisturbed, tmp_path):
    whole, tmp_path = tmp_path / "whole", tmp_path / "cut"
    sharded = arguments(task, tmp_path, "train.shard=true")
    launch(task, arguments(task, whole, "train.shard=true"), 2).finish()
    launch(task, sharded, 2, at_call(END_STEP, 5, "os.kill(os.getpid(), signal.SIGTERM)")).finish(128 + signal.SIGTERM)
    launch(task, sharded, 2).finish()
    assert len(list(max((tmp_path / "checkpoints").iterdir()).glob("shard-*.safetensors"))) == 2
    assert outcome(tmp_path) == outcome(whole)
    replicated = undisturbed(task, 2)
    torch.testing.assert_close(
        *(load_file(out / "model.safetensors") for out in (whole, replicated)), rtol=0, atol=0.02
    )
    assert "resumed from" in launch(task, [*sharded, "train.max_steps=12"], 1).finish()
    assert "resumed from" in launch(task, [*sharded, "train.max_steps=14"], 3).finish()
    assert [record["step"] for record in read_metrics(tmp_path) if record["split"] == "train"] == list(range(2, 15, 2))


def torchrun(*words):
    command = [sys.executable, "-m", "torch.distributed.run", "--local-addr", "127.0.0.1", *map(str, words)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment)


@pytest.mark.slow
def test_two_torchrun_agents_meet_and_carry_on_after_a_rank_dies(undisturbed, tmp_path):
    script, out = tmp_path / "faulty.py", tmp_path / "run"
    script.write_text(
        f"import os, runpy, sys\nsys.path.insert(0, {str(ROOT)!r})\nRANK = int(os.environ['RANK'])\n"
        f"if not os.path.exists({str(out / 'model.safetensors')!r}):\n"
        f"    exec({at_call(END_STEP, 5, KILL, rank=1)!r})\n"
        f"runpy.run_path({str(ROOT / 'train_mesh.py')!r}, run_name='__main__')\n"
    )
    meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{free_port()}", "--rdzv-id", "test"]
    options = ["--nnodes", 2, "--nproc-per-node", 1, "--max-restarts", 2, *meeting]
    agents = [torchrun(*options, script, *arguments("mesh", out)) for _ in range(2)]
    try:
        outputs = [agent.communicate(timeout=300)[0] for agent in agents]
    finally:
        for agent in agents:
            agent.terminate()
    assert [agent.returncode for agent in agents] == [0, 0], outputs
    assert "resumed from" in (out / "log.txt").read_text()
    assert outcome(out) == outcome(undisturbed("mesh", 2))


def test_slurm_variables_are_enough(undisturbed, tmp_path):
    launch("mesh", arguments("mesh", tmp_path), 2, slurm=True).finish()
    assert outcome(tmp_path) == outcome(undisturbed("mesh", 2))
    assert json.loads((tmp_path / "eval.json").read_text())["samples"] == 3


@pytest.fixture
def two_nodes():
    """Two network namespaces with a cable between them, whose ends are both called link0."""
    names = [f"tercet-{os.getpid()}-{node}" for node in range(2)]
    commands = [f"netns add {name}" for name in names]
    commands.append(f"link add link0 netns {names[0]} type veth peer name link0 netns {names[1]}")
    for node, name in enumerate(names):
        commands += [f"-n {name} address add 10.9.0.{node + 1}/24 dev link0"]
        commands += [f"-n {name} link set {device} up" for device in ("link0", "lo")]
    if not shutil.which("ip"):
        pytest.skip("network namespaces need iproute2")
    try:
        for command in commands:
            if (done := subprocess.run(["ip", *command.split()], capture_output=True, text=True)).returncode:
                pytest.skip(f"network namespaces are not permitted here: {done.stderr.strip()}")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_two_nodes_that_share_only_a_cable_and_a_folder_train_as_two_processes_do(two_nodes, undisturbed, tmp_path):
    enter = f"""
import ctypes, os, tercet.common.distributed
assert ctypes.CDLL(None).setns(os.open("/run/netns/" + {two_nodes}[RANK], os.O_RDONLY), 0) == 0
os.environ.update(MASTER_ADDR="10.9.0.1", LOCAL_RANK="0", GLOO_SOCKET_IFNAME="link0")
tercet.common.distributed.connect_locally = lambda *_: None  # real nodes do not share Unix sockets
"""
    launch("mesh", arguments("mesh", tmp_path), 2, enter).finish(timeout=200)
    assert outcome(tmp_path) == outcome(undisturbed("mesh", 2))
    link = json.loads(subprocess.check_output(["ip", "-n", two_nodes[1], "-s", "-j", "link", "show", "link0"]))
    assert link[0]["stats64"]["tx"]["bytes"] > 100_000  # the gradients went this way
