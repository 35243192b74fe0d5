"""The weights that come with Tercet, and which weights `predict` takes when it is given none."""

from pathlib import Path

from .errors import UserError
from .files import run_task

FOLDER = Path(__file__).resolve().parents[1] / "pretrained"
TASKS = ("mesh", "cls", "seg")
SHIPPED = (*TASKS, "complete", "encoder", "rooms")


def resolve_name(path: Path, task: str | None = None) -> Path:
    """`pretrained/mesh` is a shipped file, and so is `pretrained` for a `task`, unless a user's own has that name."""
    names = {f"pretrained/{name}": name for name in SHIPPED} | ({"pretrained": task} if task else {})
    if path.as_posix() not in names or path.is_file() or (path / "model.safetensors").exists():
        return path
    return FOLDER / f"{names[path.as_posix()]}.safetensors"


def refuse_unshipped(path: Path) -> None:
    """Say what is wrong with a missing `path`, if it was meant to be shipped weights."""
    if path.parent == FOLDER:
        raise UserError(f"{path}: is missing from this copy of Tercet; install it again, or give --weights")
    if path.parts[:1] == ("pretrained",) and not (path / "model.safetensors").exists():
        raise UserError(f"{path}: the shipped weights are {', '.join(f'pretrained/{name}' for name in SHIPPED)}")


def default_weights(task: str, out: Path) -> tuple[Path, str]:
    """The run in `out`, the one that `train` makes by default, or the shipped weights; and a line that says which."""
    for run in (out, Path("runs") / task):
        if (run / "model.safetensors").exists() and run_task(run) == task:
            return run, f"no --weights, so the run in {run} is used; --weights pretrained names the shipped ones"
    path = FOLDER / f"{task}.safetensors"
    return (
        path,
        f"no --weights, so the shipped pretrained ones are used; the cards in {FOLDER} say what they can do",
    )
