"""Errors that end a script with one message and no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """The user's input is at fault. The message names the file or key, the cause and the remedy."""

    exit_status = 2


class DataError(UserError):
    """A file, a folder or a data setting is at fault. Training names and skips a sample that raises it."""


class RunError(RuntimeError):
    """The run cannot go on for a known reason, such as a full disk or a diverged loss."""

    exit_status = 1


class SaveFirst(BaseException):
    """Raised by all ranks together, between two steps, so the script can save a checkpoint before it ends."""

    saves = True


def explains_itself(error: Exception) -> bool:
    """Whether its message is all that the user needs, so that another process may raise it without its traceback."""
    return hasattr(error, "exit_status") or isinstance(error, OSError)


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Whatever goes wrong with a file inside this block is a DataError that starts with its path."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except OSError as error:
        raise DataError(f"{path}: cannot be read ({error.strerror or error}); check the path and its rights") from None
