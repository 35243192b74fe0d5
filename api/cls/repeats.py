"""One recipe trained several times: on each fold of a cross-validation, or on each draw of the training objects."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tercet.api.outputs import Outputs
from tercet.common.config import require, to_dict, write_config
from tercet.common.errors import UserError
from tercet.common.evaluation import what_was_scored, write_evaluation
from tercet.common.intervals import across_draws
from tercet.common.logs import log_to_file
from tercet.common.report import save_gallery, save_table, write_report
from tercet.common.run_folder import open_run, starting_weights
from tercet.common.weights import read_weights
from tercet.datasets.cls import results
from tercet.models.cls.labelling import suspicion
from tercet.models.cls.metrics import summarise_draws

from .config import Config
from .score import Assessment, assess, scores_beside_baselines


class Repeats:
    """Yields the config, the folder and the starting weights of each run, and scores the run once it is trained."""

    def __init__(self, config: Config, start_from: Path | None, outputs: Outputs) -> None:
        self.config = config
        self.start_from = start_from
        self.outputs = outputs
        self.assessments: list[Assessment] = []
        if config.data.folds:
            require(config.task == "cls", "task", config.task, "cls with data.folds")
            outputs.claim(["suspects.csv"])
            outputs.world.on_main(self._refuse_known_labels)

    def __iter__(self) -> Iterator[tuple[Config, Path, Path | None]]:
        config = self.config
        out = self.outputs.out
        world = self.outputs.world
        held_out = config.data.holdout or (config.data.builtin_holdout and not config.data.path)
        with open_run(out, "cls", world):
            if world.on_main(lambda: any([*out.glob("checkpoints"), *out.glob("*-*/checkpoints")])):
                starting_weights(out, self.start_from, True, world)  # refuses others than it began with
            start_from = starting_weights(out, self.start_from, False, world)
            if not world.on_main((out / "config.yaml").exists):
                world.on_main(lambda: write_config(out, to_dict(config)))
            for name, data in config.data.repeats().items():
                own = replace(config, data=data)
                folder = out / name
                yield own, folder, start_from
                if not world.on_main((out / "checkpoints").exists):  # the first run has accepted these settings
                    world.on_main(lambda: write_config(out, to_dict(config)))
                self.assessments.append(assess(read_weights(folder, "cls"), own, folder, world))
                if world.is_main:
                    write_report(folder)
                if held_out and not start_from and (folder / "align").exists():
                    start_from = folder / "align"  # it saw none of the classes that are drawn from
            log_to_file(out / "log.txt")

    def write_scores(self) -> None:
        out, world = self.outputs.out, self.outputs.world
        scored = what_was_scored(self.config, out)
        if self.config.data.folds:
            write_evaluation(out, self._pool_folds() | scored, "all, by cross-validation", world)
        else:
            draws = [draw.scores for draw in self.assessments]
            ranges = across_draws([scores["intervals"] for scores in draws])
            write_evaluation(
                out, summarise_draws(draws) | {"intervals": ranges} | scored, self.config.data.split, world
            )
        world.on_main(lambda: write_report(out))

    def _pool_folds(self) -> dict:
        """Also writes suspects.csv, and the report's sections."""
        out = self.outputs.out
        folds = self.assessments
        catalogue = folds[0].dataset.catalogue
        shared = [prefix for prefix in folds[0].outcomes if all(prefix in fold.outcomes for fold in folds)]
        pooled = {prefix: [outcome for fold in folds for outcome in fold.outcomes[prefix]] for prefix in shared}
        counts = {"folds": len(folds), "unreadable": sum(fold.scores["unreadable"] for fold in folds)}
        scores = scores_beside_baselines(pooled, catalogue.classes) | counts

        def write() -> None:
            for table in results.score_tables(scores, catalogue.classes):
                save_table(out, *table)
            judged = [
                (fold.dataset.items[one.index], one, suspicion(one)) for fold in folds for one in fold.outcomes[""]
            ]
            with self.outputs.writing() as draft:
                pictures = results.suspects(draft, catalogue, judged)
            save_gallery(out, "3-mistakes", "Labels most likely wrong (suspects.csv)", pictures)

        self.outputs.world.on_main(write)
        return scores

    def _refuse_known_labels(self) -> None:
        resuming = (self.outputs.out / "config.yaml").exists()
        if resuming or self.start_from is None or not self.start_from.exists() or self.config.data.holdout:
            return
        earlier = read_weights(self.start_from, "cls", foreign=True)
        if not earlier.metadata or earlier.config["data"]["path"] != self.config.data.path:
            return
        if earlier.config["task"] != "align" or earlier.config["align"]["name_weight"] != 0:
            raise UserError(
                f"{self.start_from} has learned these labels, so the folds would score too well and miss wrong ones; "
                "leave out --weights"
            )
