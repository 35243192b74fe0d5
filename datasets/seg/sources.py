"""From `data.path` and `data.val` to a source of scenes, whatever their layouts."""

from dataclasses import replace
from pathlib import Path

from tercet.common.errors import DataError
from tercet.models.seg.config import Classes

from .folder import open_folder
from .rooms import open_rooms
from .s3dis import open_s3dis
from .scannet import open_scannet
from .scene import DataConfig, Source
from .simulated.library import holds_meshes
from .simulated.source import simulated_splits


def open_source(config: DataConfig, trained: Classes | None = None) -> Source:
    """Detect the layouts. With `trained`, labels index that model's classes."""
    roots = [Path(path) for path in ([config.path] if isinstance(config.path, str) else config.path or [])]
    simulate = config.simulate
    meshes = [root for root in roots if simulate.enabled and _is_library(root, config)]
    source = None if roots or simulate.enabled else _of_classes(open_rooms(config), trained, "the built-in data")
    for root in (root for root in roots if root not in meshes):
        own = _open_scans(root, config, source.classes if source else trained)
        source = own if source is None else _joined(source, own, root.name)

    if source is None or meshes or (simulate.enabled and simulate.builtin):
        notes: list[str] = []
        classes, splits = simulated_splits(meshes, config, source.classes if source else trained, notes)
        own = Source("simulated", classes, splits, notes, len(splits["train"]))
        if source is not None and source.splits["test"]:  # beside real scans, only they are worth a test score
            splits["test"] = []
        source = own if source is None else _joined(source, own)
    elif simulate.enabled and trained is None:
        source.notes.append("no --data folder holds unlabelled meshes, so no scene is simulated")

    for root in map(Path, config.val if trained is None or config.split in ("val", "all") else []):
        if _is_library(root, config):
            notes = []
            own = Source("simulated", *simulated_splits([root], config, source.classes, notes), notes)
        else:
            own = _open_scans(root, config, source.classes)
        splits = {"train": [], "val": own.splits["val"] or own.splits["train"], "test": []}
        source = _joined(source, replace(own, splits=splits), root.name)
    return source


def _is_library(root: Path, config: DataConfig) -> bool:
    return not open_scannet(root) and holds_meshes(root, config.read)  # ScanNet keeps its labels beside its meshes


def _open_scans(root: Path, config: DataConfig, classes: Classes | None) -> Source:
    config = replace(config, path=str(root))
    try:
        source = open_scannet(root) or open_s3dis(root, config.test_area) or open_folder(root, config, classes)
    except DataError as error:
        if not config.simulate.enabled and holds_meshes(root, config.read):
            raise DataError(f"{error}. To compose scenes of unlabelled meshes, use --config seg/simulated") from None
        raise
    return _of_classes(source, classes, root)


def _of_classes(source: Source, classes: Classes | None, what: object) -> Source:
    if classes is not None and classes.names != source.classes.names:
        raise DataError(f"{what} has other classes than the model's {classes.names}; give its kind of data with --data")
    return source


def _joined(first: Source, second: Source, folder: str | None = None) -> Source:
    splits = {
        split: entries + [e._replace(name=f"{folder}/{e.name}") if folder else e for e in second.splits[split]]
        for split, entries in first.splits.items()
    }
    layout = first.layout if second.layout in first.layout else f"{first.layout} and {second.layout}"
    return Source(layout, first.classes, splits, first.notes + second.notes, first.simulated + second.simulated)
