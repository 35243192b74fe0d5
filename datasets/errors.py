from collections.abc import Iterator
from contextlib import contextmanager


class DataError(ValueError):
    """A file, a folder or a data setting is at fault. Scripts print the message and exit with `exit_status`."""

    exit_status = 2


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Whatever goes wrong with a file inside this block is a DataError that starts with its path."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except OSError as error:
        raise DataError(f"{path}: cannot be read ({error.strerror or error}); check the path and its rights") from None
