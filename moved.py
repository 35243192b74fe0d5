"""Where released modules and names live today, and the import hook that still serves them under their old paths.

Nothing is imported until an old path is used. New code does not use this file.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# "module": the modules, in order, in which a name that it no longer holds is looked for.
# "module:name": "module:name", or just ":name" for a new name in the module's first home.
MOVED = {
    "common.checkpoint": "common.checkpoint_files legacy",
    "common.checkpoint:save_checkpoint": ":write_checkpoint",
    "common.cli": "common.config.cli",
    "common.cores": "common.distributed",
    "common.distributed:init_distributed": "legacy",
    "common.guard:GuardedStep": "legacy",
    "common.inputs:refuse_overwriting": "legacy",
    "common.loader": "common.sampler legacy",
    "common.optim:set_lr": "legacy",
    "common.parallel:parallelize": "legacy",
    "common.precision": "common.optim legacy",
    "common.run": "legacy common.state common.guard common.sampler common.loader common.evaluation common.checkpoints",
    "common.schedules": "common.config.schedules",
    "common.settings": "common.config.settings",
    "common.stopping": "common.exits legacy",
    "common.yaml_text": "common.config.yaml_text",
    "models.sampling": "models.geometry.sampling",
    "models.cls.prepare:estimate_normals": "models.geometry.normals:pca_normals",
    "models.seg.sparse.simd": "models.simd",
    "models.seg.clustering": "models.geometry.components",
    "models.seg.geometry": "models.geometry.voxels models.geometry.normals",
    "models.mesh.blocks": "models.geometry.blocks",
    "models.mesh.cleanup": "models.geometry.cleanup",
    "models.mesh.decimate": "models.geometry.decimate",
    "models.mesh.metrics": "models.geometry.triangles models.geometry.distances",
    "models.mesh.planes": "models.geometry.planes",
    "models.mesh.planes:estimate_normals": "models.geometry.normals:sharp_normals",
    "models.mesh.predictor:TO_Y_UP": "legacy",
    "models.mesh.vectors": "models.geometry.vectors",
    "models.mesh.vectors:narrow": "legacy",
    "models.mesh.front": "models.mesh.sequence.front",
    "models.mesh.grid": "models.mesh.sequence.grid",
    "models.mesh.tokenizer": "models.mesh.sequence.tokenizer",
    "models.mesh.walk": "models.mesh.sequence.walk",
    "models.mesh.encoders": "models.mesh.networks.encoders",
    "models.mesh.face_decoder": "models.mesh.networks.face_decoder",
    "models.mesh.flow": "models.mesh.networks.flow",
    "models.mesh.token_decoder": "models.mesh.networks.token_decoder",
    "models.mesh.transformer": "models.mesh.networks.transformer",
    "models.mesh.cpu_heads": "models.mesh.decoding.cpu_heads",
    "models.mesh.cpu_layers": "models.mesh.decoding.cpu_layers",
    "models.mesh.cpu_step": "models.mesh.decoding.cpu_step",
    "models.mesh.generate_faces": "models.mesh.decoding.generate_faces",
    "models.mesh.sampler": "models.mesh.decoding.sampler",
    "models.mesh.corners": "models.mesh.proposals.corners",
    "models.mesh.answerers": "models.mesh.decoding.incremental",
    "models.mesh.answerers:Answerer": ":IncrementalDecoder",
    "models.mesh.answerers:CompiledAnswerer": ":CompiledDecoder",
    "models.mesh.answerers:new_answerer": ":incremental_decoder",
    "models.mesh.evidence": "models.mesh.proposals.support",
    "models.mesh.evidence:EDGE_EVIDENCE": "models.mesh.proposals.columns:EDGE_SUPPORT",
    "models.mesh.evidence:FACE_EVIDENCE": "models.mesh.proposals.columns:FACE_SUPPORT",
    "models.mesh.evidence:Survey": ":Coverage",
    "models.mesh.evidence:new_survey": ":new_coverage",
    "models.mesh.evidence:weigh_edge": ":edge_support",
    "models.mesh.evidence:weigh_face": ":face_support",
    "models.mesh.lessons": "models.mesh.proposals.targets",
    "models.mesh.lessons:teach": ":training_targets",
    "models.mesh.questions": "models.mesh.proposals.shortlists models.mesh.proposals.columns",
    "models.mesh.questions:Questions": ":Shortlists",
    "models.mesh.questions:ask": ":fill_shortlist",
    "models.mesh.questions:blank_questions": ":blank_shortlists",
    "models.mesh.scaffold": "models.mesh.proposals.surface",
    "models.mesh.scaffold:Scaffold": ":Surface",
    "models.mesh.scaffold:build_scaffold": ":analyse_surface",
    "models.mesh.scaffold:empty_scaffold": ":empty_surface",
    "models.mesh.site": "models.mesh.proposals.partial",
    "models.mesh.site:QUESTION": ":CORNER",
    "models.mesh.site:Site": ":PartialMesh",
    "models.mesh.site:answer_none": ":skip_gate",
    "models.mesh.site:answer_vertex": ":add_vertex",
    "models.mesh.site:new_site": ":new_partial_mesh",
}

# For some of those modules, the parameters and fields that have new names.
KEYWORDS = {
    "models.mesh.answerers": {"questions": "shortlists"},
    "models.mesh.cpu_heads": {"questions": "shortlists"},
    "models.mesh.evidence": {"scaffold": "surface", "survey": "coverage"},
    "models.mesh.generate_faces": {"scaffolds": "surfaces"},
    "models.mesh.lessons": {"scaffold": "surface"},
    "models.mesh.questions": {"scaffold": "surface", "site": "partial"},
    "models.mesh.site": {"scaffold": "surface", "site": "partial", "survey": "coverage", "answer": "action"},
}

PREFIX = f"{__package__}." if __package__ else ""  # "tercet." when installed, nothing in a checkout


def resolve(old: str, name: str) -> Any:
    """What the released module `old` called `name`."""
    homes, current = MOVED.get(old, "").split(), name
    if f"{old}:{name}" in MOVED:
        home, _, new = MOVED[f"{old}:{name}"].partition(":")
        homes, current = [home] if home else homes[:1] or [old], new or name
    elif f"{old}.{name}" in _OLD_MODULES:
        return import_module(f"{PREFIX}{old}.{name}")
    elif name.startswith("__") or PathFinder.find_spec(name, vars(sys.modules[PREFIX + old]).get("__path__", [])):
        homes = []  # the import system is probing, or is about to load a submodule
    for module in (import_module(PREFIX + home) for home in homes):
        if current in vars(module):
            return _accept_old_keywords(vars(module)[current], KEYWORDS.get(old, {}))
    raise AttributeError(f"module '{PREFIX}{old}' has no attribute '{name}'")


def _accept_old_keywords(value: Any, renamed: dict[str, str]) -> Any:
    """A function is wrapped if it has to be. A class is amended in place, so that its instances stay one kind."""
    ours = tuple(f"{PREFIX}{package}." for package in ("common", "models", "datasets"))
    if not renamed or not callable(value) or not getattr(value, "__module__", "").startswith(ours):
        return value
    pairs = tuple(renamed.items())
    if not isinstance(value, type):
        return _wrapped(value, pairs)
    for name, member in list(vars(value).items()):
        function = getattr(member, "__func__", member)
        if inspect.isfunction(function) and (wrapper := _wrapped(function, pairs)) is not function:
            setattr(value, name, wrapper if function is member else type(member)(wrapper))
    for old, new in renamed.items():
        if new in vars(value):
            setattr(value, old, vars(value)[new])
    return value


@cache
def _wrapped(function: Callable[..., Any], pairs: tuple[tuple[str, str], ...]) -> Callable[..., Any]:
    signature = inspect.signature(function)
    old_names = {new: old for old, new in pairs if new in signature.parameters}
    if not old_names:
        return function

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        return function(*args, **{dict(pairs).get(key, key): value for key, value in keywords.items()})

    parameters = [one.replace(name=old_names.get(one.name, one.name)) for one in signature.parameters.values()]
    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call


class _Gone(ModuleType):
    """Stands in for a module that has no file any more. Setting one of its names sets it in its new home."""

    def __getattr__(self, name: str) -> Any:
        return dir(self) if name == "__all__" else resolve(self.__name__.removeprefix(PREFIX), name)

    def __setattr__(self, name: str, value: Any) -> None:
        holders = [] if name.startswith("__") else [home for home in self._homes() if name in vars(home)]
        vars(holders[0] if holders else self)[name] = value

    def __dir__(self) -> list[str]:
        row = f"{self.__name__.removeprefix(PREFIX)}:"
        names = {name for home in self._homes() for name in vars(home) if not name.startswith("_")}
        return sorted(names | {key.removeprefix(row) for key in MOVED if key.startswith(row)})

    def _homes(self) -> list[ModuleType]:
        return [import_module(PREFIX + home) for home in MOVED.get(self.__name__.removeprefix(PREFIX), "").split()]


class _Amended(SourceFileLoader):
    """Loads a module that still exists, and lets it answer for the names that left it."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _amend(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(PREFIX) or name.removeprefix(PREFIX) not in _TOUCHED:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None and spec.origin is not None:
            spec.loader = _Amended(name, spec.origin)
            return spec
        return ModuleSpec(name, self) if name.removeprefix(PREFIX) in _OLD_MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Gone(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def _amend(module: ModuleType) -> None:
    vars(module).setdefault("__getattr__", partial(resolve, module.__name__.removeprefix(PREFIX)))


_OLD_MODULES = {key.partition(":")[0] for key in MOVED}
_TOUCHED = _OLD_MODULES | {name.rpartition(".")[0] for name in _OLD_MODULES if "." in name}  # and their packages
sys.meta_path.insert(0, _Finder())
for _name in _TOUCHED:
    if PREFIX + _name in sys.modules:  # whichever is importing this file now
        _amend(sys.modules[PREFIX + _name])
