"""The objective of a search: a whole training run, scored on the validation set."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from cloning.training.outputs import OutputPaths
from cloning.training.search import Objective
from cloning.training.settings import Settings
from cloning.training.state import EpochMetrics
from cloning.training.task import Task
from cloning.training.trainer import run_training


def create_objective[RecipeT: Settings](create_task: Callable[[RecipeT], Task[RecipeT]]) -> Objective[RecipeT]:
    """Return a function that trains `create_task(recipe)`, discards the model, and returns its validation cost."""

    def compute_cost(recipe: RecipeT, after_epoch: Callable[[EpochMetrics], None]) -> float:
        with tempfile.TemporaryDirectory() as directory:
            paths = OutputPaths(Path(directory, "model.h5"), report=False)
            return run_training(create_task(recipe), paths, after_epoch=after_epoch).best.scores["cost"]

    return compute_cost
