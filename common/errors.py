"""Errors that end a script with one message and no traceback.

`models/` and `datasets/` declare their own: any exception with an `exit_status` is treated this way.
"""


class UserError(ValueError):
    """The user's input is at fault. The message names the file or key, the cause and the remedy."""

    exit_status = 2


class RunError(RuntimeError):
    """The run cannot go on for a known reason, such as a full disk or a diverged loss."""

    exit_status = 1


class SaveFirst(BaseException):
    """Raised by all ranks together, between two steps, so the script can save a checkpoint before it ends."""

    saves = True


def explains_itself(error: Exception) -> bool:
    """Whether its message is all that the user needs, so that another process may raise it without its traceback."""
    return hasattr(error, "exit_status") or isinstance(error, OSError)
