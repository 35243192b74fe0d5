class DataError(ValueError):
    """A file, a folder or a data setting is at fault. Scripts print the message and exit with `exit_status`."""

    exit_status = 2
