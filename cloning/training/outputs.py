"""The files that a training run writes."""

import importlib.util
import time
from collections.abc import Iterable
from pathlib import Path

from cloning.errors import CloningError
from cloning.files.atomic import check_output_conflicts, check_report_path, write_text
from cloning.models.saving import check_model_path
from cloning.results import format_json
from cloning.training.result import TrainingResult, get_history_path


class OutputPaths:
    """The output paths of a run. They are validated on construction, so that a bad one fails before training.

    `report` is the page's path, True to write it beside the model, or False to write neither a page nor a history file.
    No output may overwrite one of `inputs`.
    """

    def __init__(
        self,
        out: str | Path,
        report: str | Path | bool = True,
        figures: str | Path | None = None,
        tensorboard: str | Path | None = None,
        inputs: Iterable[object] = (),
    ) -> None:
        self._start_time = time.perf_counter()
        self._is_report_path_explicit = not isinstance(report, bool)
        self.model = Path(out)
        if report is True:
            report = self.model.parent / f"{self.model.stem}.html"
        self.report = Path(report) if report else None
        self.figures = Path(figures) if figures else None
        self.tensorboard = Path(tensorboard) if tensorboard else None
        self._validate_paths(inputs)

    def write_result[ResultT: TrainingResult](self, result: ResultT) -> ResultT:
        """Write the history, the report and the figures, and return `result` with its duration and report path set."""
        result.seconds = time.perf_counter() - self._start_time
        result.report = self.report
        if self.report:
            write_text(get_history_path(self.model), format_json(result.as_dict()) + "\n", keep_previous=True)
            result.save_report(self.report, keep_previous=not self._is_report_path_explicit)
        if self.figures:
            result.save_figures(self.figures)
        return result

    def _validate_paths(self, inputs: Iterable[object]) -> None:
        directories = [self.figures, self.tensorboard]
        files = [self.model, self.report, get_history_path(self.model), get_checkpoint_path(self.model)]
        check_output_conflicts([*files, *directories], inputs)
        check_model_path(self.model)
        if self.report:
            check_report_path(self.report)
        for directory in directories:
            if directory and directory.is_file():
                raise CloningError(f"{directory} is a file; expected a directory")
        if self.tensorboard and not importlib.util.find_spec("tensorboard"):
            raise CloningError("TensorBoard logs need its package: pip install tensorboard")


def get_checkpoint_path(model_path: Path) -> Path:
    return model_path.parent / f"{model_path.name}.resume"
