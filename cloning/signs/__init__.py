"""Traffic sign detection and classification. Each sign command is a function here, imported on first use."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["evaluate", "explore", "features", "predict", "search", "train", "train_finder"]

_IMPORT_PATHS = {
    "evaluate": "cloning.workflows.sign_evaluation.evaluate_signs",
    "explore": "cloning.workflows.sign_exploration.explore_signs",
    "features": "cloning.workflows.sign_features.render_sign_features",
    "predict": "cloning.workflows.predict.predict_signs",
    "search": "cloning.workflows.search.search_signs",
    "train": "cloning.workflows.signs.train_signs",
    "train_finder": "cloning.workflows.signs.train_finder",
}

if TYPE_CHECKING:
    from cloning.workflows.predict import predict_signs as predict
    from cloning.workflows.search import search_signs as search
    from cloning.workflows.sign_evaluation import evaluate_signs as evaluate
    from cloning.workflows.sign_exploration import explore_signs as explore
    from cloning.workflows.sign_features import render_sign_features as features
    from cloning.workflows.signs import train_finder
    from cloning.workflows.signs import train_signs as train
else:

    def __getattr__(name: str) -> object:
        if name not in _IMPORT_PATHS:
            raise AttributeError(f"cloning.signs has no name {name!r}; it has {', '.join(__all__)}")
        module_name, _, function_name = _IMPORT_PATHS[name].rpartition(".")
        return getattr(importlib.import_module(module_name), function_name)


def __dir__() -> list[str]:
    return __all__
