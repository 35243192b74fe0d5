"""What the fork server of launch.py loads once, so that no process forked from it has to."""

import gc
import importlib

from numba.core.registry import cpu_target

for module in (
    "torch._dynamo",
    "torch.distributed.checkpoint",
    "tercet.models.mesh",
    "tercet.models.cls.predictor",
    "tercet.models.seg.predictor",
    "tercet.datasets.mesh",
    "tercet.datasets.cls.catalogue",
    "tercet.datasets.seg.dataset",
):
    importlib.import_module(module)
cpu_target.typing_context.refresh()
cpu_target.target_context.refresh()
gc.freeze()  # or each process would copy all these pages as it collects
