class ModelError(ValueError):
    """A model's settings, weights or input are at fault. Scripts print the message and exit with `exit_status`."""

    exit_status = 2
