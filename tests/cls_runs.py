"""train_cls.py in this process, which saves importing torch for each command."""

import json

import train_cls
from benchmarks.launch import ROOT
from tercet.common.config.cli import parse_args
from tercet.common.logs import read_metrics

TINY = ["--config", ROOT / "tests/configs/cls.yaml"]


def run(*words):
    return train_cls.main(parse_args("cls", None, list(map(str, words))))


def scores(folder):
    return json.loads((folder / "eval.json").read_text())


def losses(folder):
    return [line["loss"] for line in read_metrics(folder) if line["split"] == "train"]
