"""What the fork server of launch.py loads once, so that no process forked from it has to."""

import importlib

from numba.core.registry import cpu_target

for module in (
    "torch._dynamo",
    "torch.distributed.checkpoint",
    "scipy.spatial",
    "scipy.ndimage",
    "scipy.sparse.csgraph",
):
    importlib.import_module(module)
cpu_target.typing_context.refresh()
cpu_target.target_context.refresh()
