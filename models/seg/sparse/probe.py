"""Choosing a back end. Some spconv builds kill the process or return wrong rows, so it is tried in a child."""

import importlib.metadata
import importlib.util
import json
import logging
import os
import platform
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from tercet.common.errors import UserError

from .grid import Grid, occupy
from .unet import UNet, use_backend

TOLERANCE = 2e-2  # of the largest value: far above rounding, far below a wrong row
TIMEOUT = 180


def choose_backend(setting: str, device: torch.device) -> str:
    """`auto` takes spconv if it works, agrees with the built-in back end and is faster. Logs the choice and why."""
    if setting == "torch":
        return setting
    trial = remembered_trial(device)
    if "problem" in trial and setting == "spconv":
        raise UserError(f"model.backend is spconv, but it {trial['problem']}; use model.backend=torch")
    if "problem" in trial:
        backend, reason = "torch", f"spconv {trial['problem']}"
    else:
        backend = "spconv" if setting == "spconv" or trial["time_ratio"] < 1 else "torch"
        reason = f"spconv agrees with the built-in back end, and takes {trial['time_ratio']:.1f} times as long"
    logging.getLogger("tercet").info(f"sparse convolution: {backend} ({reason})")
    return backend


def remembered_trial(device: torch.device) -> dict[str, Any]:
    """The verdict is kept for each set of versions and device: it saves seconds, and a resumed run chooses alike."""
    spec = importlib.util.find_spec("spconv")
    if spec is None:
        return {"problem": "is not installed"}
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    builds = sorted(path.name for path in Path(spec.origin or "").parents[1].glob("spconv*-info"))
    key = repr((builds, torch.__version__, importlib.metadata.version("numpy"), hardware))
    # The same folder as the data cache's, which this package may not import.
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tercet"
    path = Path(os.environ.get("TERCET_CACHE") or default) / "spconv-trial.json"
    with suppress(OSError, ValueError, KeyError):
        return json.loads(path.read_text())[key]
    trial = try_in_child(device)
    if "signal 9" not in trial.get("problem", "") and "answer" not in trial.get("problem", ""):  # those may pass
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_text(json.dumps({key: trial}))
            partial.replace(path)
    return trial


def try_in_child(device: torch.device) -> dict[str, Any]:
    code = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import compare; compare({str(device)!r})"
    environment = {**os.environ, "OMP_WAIT_POLICY": "passive"}  # spinning threads crawl on a busy machine
    try:
        child = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=TIMEOUT
        )
    except subprocess.TimeoutExpired:
        return {"problem": f"gave no answer in {TIMEOUT} seconds"}
    if child.returncode < 0:
        return {"problem": f"killed a test process with signal {-child.returncode}"}
    if child.returncode:
        return {"problem": f"failed in a test process ({child.stderr.strip().rpartition(chr(10))[2][:200]})"}
    return json.loads(child.stdout.splitlines()[-1])


def compare(device: str) -> None:
    """In the child: one training step of a U-Net on a wavy sheet with each back end. Prints the verdict."""
    torch.manual_seed(0)
    side = 400 if device.startswith("cuda") else 80
    x, y = torch.cartesian_prod(torch.arange(side), torch.arange(side)).T
    coords = occupy(torch.stack([0 * x, x, y, (8 + 4 * (x / 7).sin() + 4 * (y / 9).sin()).long()], 1))[0].to(device)
    net, features = UNet([32, 64], 1).to(device), torch.randn(len(coords), 32, device=device)
    results: dict[str, list[torch.Tensor]] = {}
    seconds, clock = {}, time.perf_counter if device.startswith("cuda") else time.process_time
    for backend, threads in (("spconv", 2), ("torch", 1), ("spconv", 1), ("torch", 1)):
        torch.set_num_threads(threads)  # the first round is compared, as the known wrong rows need two threads
        use_backend(net, backend)
        start = clock()
        out = net(features, Grid(coords))
        gradients = torch.autograd.grad(out.square().mean(), list(net.parameters()))
        results.setdefault(backend, [tensor.cpu() for tensor in (out, *gradients)])
        float(gradients[0].sum())  # waits for a GPU
        seconds[backend] = clock() - start
    pairs = zip(results["spconv"], results["torch"], strict=True)
    error = float(torch.stack([(a - b).abs().max() / b.abs().max() for a, b in pairs]).max().detach())
    wrong = {"problem": f"disagrees with the built-in back end (by {error:.0%})"}
    print(json.dumps({"time_ratio": seconds["spconv"] / seconds["torch"]} if error < TOLERANCE else wrong))
