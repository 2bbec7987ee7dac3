"""The part of a training result that every task has."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, override

from cloning.models.summary import NetworkSummary
from cloning.results import ReportResult
from cloning.training.settings import Settings
from cloning.training.state import EpochMetrics

if TYPE_CHECKING:
    import pandas


@dataclass(repr=False)
class TrainingResult[RecipeT: Settings = Any](ReportResult):
    """A finished run. Each task has a subclass, which adds its evaluation of the saved model."""

    model_path: Path
    recipe: RecipeT
    sources: tuple[str, ...]
    network: NetworkSummary
    history: tuple[EpochMetrics, ...]
    best: EpochMetrics  # the epoch that was saved
    seconds: float = 0.0
    report: Path | None = None
    stopped_after_samples: int | None = None  # set if a callback stopped the run early
    page_factory: Callable[[Any], Any] | None = None  # takes this result; a workflow sets it, as it imports `report`

    @classmethod
    def from_run(cls, run: "TrainingResult[RecipeT]", **task_fields: Any) -> Self:
        """Extend the result of `run_training` with the fields of this subclass."""
        shared_fields = {declared.name: getattr(run, declared.name) for declared in fields(TrainingResult)}
        return cls(**(shared_fields | task_fields))

    @property
    def table(self) -> "pandas.DataFrame":
        """The history, with a row for each epoch."""
        import pandas

        rows = [
            {"loss": epoch.loss, "validation_loss": epoch.validation_loss, **epoch.scores, "seconds": epoch.seconds}
            for epoch in self.history
        ]
        return pandas.DataFrame(rows, pandas.Index([epoch.number for epoch in self.history], name="epoch"))

    @override
    def build_page(self) -> Any:
        assert self.page_factory
        return self.page_factory(self)

    @override
    def format_lines(self) -> Iterable[str]:
        other_files = f", {get_history_path(self.model_path)} and {self.report}" if self.report else ""
        yield f"Saved {self.model_path} (epoch {self.best.number} of {len(self.history)}){other_files}."

    @override
    def as_dict(self) -> dict[str, Any]:
        """Return the keys of every task, as the JSON format requires. A subclass fills in those of its task."""
        return {
            "out": self.model_path,
            "report": self.report,
            "recipe": self.recipe.to_dict(),
            "sources": self.sources,
            "network": self.network.as_dict(),
            "parameters": self.network.parameter_count,
            "history": [epoch.to_dict() for epoch in self.history],
            "best": self.best.to_dict(),
            "baseline": {},
            "verdict": None,
            "changes": {},
            "test": None,
            "validation_images": None,
            "seconds": self.seconds,
        }


def get_history_path(model_path: Path) -> Path:
    return model_path.parent / f"{model_path.stem}.history.json"
