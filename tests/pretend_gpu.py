"""A pretend CUDA device on the CPU, which counts operator calls and host syncs and refuses tensors on the wrong device.

    python tests/pretend_gpu.py train_seg.py --config tests/configs/seg.yaml --out /tmp/run

prints both counts for the last training step, and the lines that wait. A tensor is on the device if its storage is
tagged. `.device` then says cuda, so the code takes the branches that it takes on a GPU.

It also keeps three of a GPU's rules: a forked process cannot use it, float32 products have TF32's ten bits where that
is allowed, and a half-precision product of a forward pass must not overflow.
"""

import os
import runpy
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

ROOT = Path(__file__).resolve().parents[1]
CUDA = torch.device("cuda", 0)
# These hand the host a number, or need one for the size of their result.
WAITING = {"_local_scalar_dense", "equal", "nonzero", "bincount", "masked_select", "_unique2", "unique_dim"}
WAITING |= {"item", "is_nonzero", "unique_consecutive", "_linalg_check_errors"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "matmul", "linear", "_euclidean_dist"}
PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}


@dataclass
class Counts:
    calls: int = 0  # of operators on the device, views aside
    syncs: Counter = field(default_factory=Counter)  # by the line that waits


def on_device(value):
    return isinstance(value, Tensor) and getattr(value.untyped_storage(), "on_device", False)


def tagged(result, on_device=True):
    for tensor in tensors_in(result):
        tensor.untyped_storage().on_device = on_device
    return result


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def as_tf32(value):
    if not isinstance(value, Tensor) or value.dtype != torch.float32:
        return value
    return ((value.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


class Operators(TorchDispatchMode):
    """Sees every operator, those of the backward pass too."""

    def __init__(self):
        super().__init__()
        self.steps = [Counts()]  # the first is what came before any step
        self.creating = False  # a tensor that is made from nothing now lies on the device
        self.recording = None
        self.process = os.getpid()

    def wait(self):
        if self.recording is not None:
            raise RuntimeError("the host waits for the device while a graph is captured")
        frame = sys._getframe()
        while not (name := frame.f_code.co_filename).startswith(str(ROOT)) or name == __file__ or ".venv" in name:
            if frame.f_back is None:
                break
            frame = frame.f_back
        self.steps[-1].syncs[f"{name.removeprefix(f'{ROOT}/')}:{frame.f_lineno}"] += 1

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            kwargs, name = kwargs or {}, operator.overloadpacket.__name__
            given = tensors_in((args, kwargs))
            if not (any(map(on_device, given)) if given else self.creating):
                return operator(*args, **kwargs)
            self.check(name, args, kwargs, given)
            if name in PRODUCTS and torch.backends.cuda.matmul.allow_tf32:
                result = operator(*args[:-2], *map(as_tf32, args[-2:]), **kwargs)
            else:
                result = operator(*args, **kwargs)
            forward = torch._C._current_graph_task_id() == -1  # the loss scale is there for the other pass
            if name in PRODUCTS and forward and result.dtype == torch.float16 and result.isinf().any():
                raise OverflowError(f"{name} overflows in fp16")
            if self.recording is not None:
                self.recording.append((operator, args, kwargs, result))
            self.steps[-1].calls += not operator.is_view
            return result if name == "copy_" else tagged(result)

    def check(self, name, args, kwargs, given):
        if os.getpid() != self.process:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
        strangers = [tensor for tensor in given if not on_device(tensor) and tensor.ndim and tensor.numel()]
        waits = name in WAITING or (name == "repeat_interleave" and not kwargs.get("output_size"))
        if name == "copy_":
            waits, strangers = bool(strangers) and not any(args[2:]), []
        elif name == "_has_compatible_shallow_copy_type":  # as a module is moved
            strangers = []
        elif name in INDEXING and on_device(args[0]):
            indices = tensors_in(args[1])
            masks = [index for index in indices if index.dtype == torch.bool]
            filling = name != "index" and len(indices) == 1 and args[2].numel() == 1  # that is masked_fill
            waits = any(not on_device(index) for index in indices) or (masks and not filling)
            strangers = [tensor for tensor in strangers if not any(tensor is index for index in indices)]
        if strangers:
            raise RuntimeError(f"{name} got a tensor of the host, {list(strangers[0].shape)}, with one of the device")
        if waits:
            self.wait()


class Functions(TorchFunctionMode):
    """Sees what Python asks of a tensor: where it is, and to move it."""

    def __init__(self, operators):
        super().__init__()
        self.operators = operators

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name, own = dict(kwargs or {}), function.__name__, args[0] if args else None
        if name == "__get__":
            known = on_device(own) and function.__self__.__name__ in PROPERTIES
            return PROPERTIES[function.__self__.__name__] if known else function(*args)
        if name in ("to", "cpu", "cuda") and isinstance(own, Tensor):
            return self.move(own, *([name] * (name != "to")), *args[1:], **kwargs)
        if name == "pin_memory":
            return own
        if name in ("numpy", "__array__") and on_device(own):
            raise TypeError("a tensor of the device cannot become an array")
        if name == "tolist" and on_device(own):
            self.operators.wait()
        if name == "__deepcopy__":
            return tagged(function(*args, **kwargs), on_device(own))
        asked = kwargs.get("device")
        if asked is not None:
            kwargs["device"] = "cpu" if is_cuda(asked) else asked
        creating = is_cuda(asked) if asked is not None else any(map(on_device, tensors_in((args, kwargs))))
        if name in ("tensor", "as_tensor", "new_tensor") and creating:
            if on_device(args[-1]):
                return function(*args, **kwargs)
            like = [torch.empty(0, dtype=own.dtype)] if name == "new_tensor" else []
            return self.move(function(*like, args[-1], **kwargs), CUDA)
        before, self.operators.creating = self.operators.creating, creating
        try:
            if function is Tensor.backward:  # with this mode on, for recomputed blocks and hand-written gradients
                seed = torch.ones_like(own)
                with self:
                    return torch.autograd.graph._engine_run_backward(
                        (own,), (seed,), False, False, (), allow_unreachable=True, accumulate_grad=True
                    )
            result = function(*args, **kwargs)
            return result if asked is None else tagged(result, creating)
        finally:
            self.operators.creating = before

    def move(self, tensor, *args, copy=False, **kwargs):
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        there = on_device(tensor) if device is None else device.type == "cuda" or any(map(on_device, args))
        moves = there != on_device(tensor)
        if moves and not (there and non_blocking):
            self.operators.wait()  # also a plain copy to the device waits for all that is queued there
        if device is not None and device.type == "meta":
            return tensor.to(device)
        result = tagged(tensor.to(dtype or tensor.dtype, copy=copy or moves), there)
        if moves and result.requires_grad:
            result.register_hook(lambda gradient: tagged(gradient.clone(), not there))
        return result


def is_cuda(device):
    return str(device).startswith("cuda")


class Graph:
    """As a CUDA graph, it repeats the operators on the same memory, and none of the Python around them."""

    def __init__(self, operators):
        self.operators = operators

    @contextmanager
    def capture(self, **_):
        self.recorded = self.operators.recording = []
        self.fresh = True
        yield
        self.operators.recording = None

    def replay(self):
        calls = self.operators.steps[-1].calls
        for operator, args, kwargs, result in [] if self.fresh else self.recorded:  # here, capturing has run them
            again = operator(*args, **kwargs)
            for old, new in zip(tensors_in(result), tensors_in(again), strict=True):
                if old.untyped_storage().data_ptr() != new.untyped_storage().data_ptr():
                    old.copy_(new)
        self.operators.steps[-1].calls, self.fresh = calls + 1, False


class HostGenerator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        pass


@contextmanager
def pretend_gpu():
    """Yields a list that gets the `Counts` of each training step, and the `Counts` of everything else."""
    from tercet.common.loader import Step
    from tercet.common.state import TrainState

    operators = Operators()

    def on_cpu(function, place=0):
        return lambda *args, **kwargs: function(
            *("cpu" if i == place and is_cuda(arg) else arg for i, arg in enumerate(args)),
            **{key: "cpu" if key == "device_type" else value for key, value in kwargs.items()},
        )

    def arrive(step, device, move=Step.to):
        if sys._getframe(1).f_code.co_name == "train_one_epoch":
            operators.steps.append(Counts())
        move(step, device)

    def leave(state, count=TrainState.count_step):
        count(state)
        trained.append(operators.steps[-1])
        operators.steps.append(operators.steps[0])

    trained = []
    replaced = {
        "tercet.common.distributed._choose_device": lambda *_: CUDA,
        "tercet.common.loader.Step.to": arrive,
        "tercet.common.state.TrainState.count_step": leave,
        "torch.utils.data.dataloader.warnings": mock.Mock(),  # that it cannot pin
        "torch.utils.checkpoint._allowed_determinism_checks_to_fns": {"default": lambda tensor: tensor.shape},
        "torch.Generator": HostGenerator,
        "torch.autocast.__init__": on_cpu(torch.autocast.__init__, 1),
        "torch.is_autocast_enabled": on_cpu(torch.is_autocast_enabled),
        "torch.get_autocast_dtype": on_cpu(torch.get_autocast_dtype),
        "torch.cuda.CUDAGraph": lambda: Graph(operators),
        "torch.cuda.graph": Graph.capture,
        "tercet.models.mesh.decoding.gpu_step._side_stream": mock.Mock(),
        "torch.cuda.current_stream": mock.Mock(),
        "torch.cuda.stream": nullcontext,
        "torch.cuda.get_device_capability": lambda *_: (9, 0),
        "torch.cuda.get_device_name": lambda *_: "pretend",
        "torch.cuda.is_bf16_supported": lambda **_: True,
        "torch.cuda.max_memory_allocated": lambda *_: 0,
    }
    with ExitStack() as stack:
        for name, value in replaced.items():
            stack.enter_context(mock.patch(name, value))
        matmul = torch.backends.cuda.matmul
        stack.callback(setattr, matmul, "allow_tf32", matmul.allow_tf32)
        with operators, Functions(operators):
            yield trained, operators.steps[0]


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT))
    del sys.argv[0]
    with pretend_gpu() as (steps, rest):
        try:
            runpy.run_path(str(Path(sys.argv[0]).resolve()), run_name="__main__")
        finally:
            counts = steps[-1] if steps else rest
            print(f"{counts.calls} operator calls, {counts.syncs.total()} host syncs")
            print(*(f"{count:5} {line}" for line, count in counts.syncs.most_common()), sep="\n")
