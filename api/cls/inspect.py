"""The inspect stage: what each file holds, or what a data set holds and what is wrong with it."""

from pathlib import Path

from tercet.api.inputs import list_inputs, print_lines
from tercet.datasets.cls.catalogue import SUFFIXES, open_catalogue, summarize
from tercet.datasets.io import describe

from .config import Config


def inspect(config: Config, inputs: list[Path]) -> int:
    """Returns the exit status."""
    files = list_inputs(inputs, SUFFIXES) if inputs else []
    status = print_lines(describe(path, config.data.read) for path in files)
    if config.data.path or not inputs:
        print_lines([summarize(open_catalogue(config.data, config.task == "parts"))])
    return status
