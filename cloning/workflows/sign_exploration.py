"""The `signs explore` command."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from cloning.arguments import reject_unused_arguments, validate_arguments
from cloning.files.atomic import check_report_path
from cloning.report.page import Page
from cloning.report.sign_data import build_sign_data_page
from cloning.results import ReportResult
from cloning.signs.classifier.config import resolve_sign_recipe
from cloning.signs.data.dataset import SignDataset
from cloning.signs.data.statistics import DatasetStatistics, compute_dataset_statistics
from cloning.signs.recipe import AUGMENTATION_FIELDS, SignRecipe
from cloning.signs.sources import SignsLike, open_signs
from cloning.training.settings import reject_inactive_overrides

if TYPE_CHECKING:
    import pandas

_REPORTED_FIELDS = ("network", "validation_share", "balance", *AUGMENTATION_FIELDS)
_TRAINING_ONLY_REASON = "it matters only in training"


@dataclass(repr=False)
class SignExploration(ReportResult):
    """The statistics of a dataset, split and balanced as `recipe` specifies."""

    data: SignDataset
    statistics: DatasetStatistics
    recipe: SignRecipe

    @property
    def table(self) -> "pandas.DataFrame":
        """A row for each class, with its image count in each split."""
        import pandas

        header, *rows = self.statistics.build_table()
        return pandas.DataFrame(rows, columns=header).set_index("class")

    @override
    def build_page(self) -> Page:
        return build_sign_data_page(self.data, self.statistics, self.recipe)

    @override
    def format_lines(self) -> Iterator[str]:
        yield f"{self.data.source}: {self.data.layout}, {len(self.data.names)} classes"
        for split_name, split in self.statistics.splits.items():
            yield f"{split_name}: {split.format_summary()}"
        yield ""
        for class_id, name, *counts in self.statistics.build_table():
            yield " ".join([f"{class_id:>5}", *(f"{count:>11}" for count in counts), f" {name}"])

    @override
    def as_dict(self) -> dict[str, object]:
        return self.statistics.to_dict()


@validate_arguments
def explore_signs(
    data: SignsLike,
    recipe: str | Path | SignRecipe = "default",
    *,
    network: str | None = None,
    report: str | Path | None = None,
    **settings: Any,
) -> SignExploration:
    """Count the images of each class in `data`. The `report` shows examples, and the augmentation of `recipe`."""
    check_report_path(report)
    recipe, custom_network = resolve_sign_recipe(recipe, network, settings)
    reject_unused_arguments(_TRAINING_ONLY_REASON, network=custom_network)
    training_fields = [name for name in settings if name not in _REPORTED_FIELDS]
    reject_inactive_overrides(settings, dict.fromkeys(training_fields, _TRAINING_ONLY_REASON))
    dataset = open_signs(data, settings)
    statistics = compute_dataset_statistics(dataset, recipe)
    return SignExploration(dataset, statistics, recipe).save_report_if_requested(report)
