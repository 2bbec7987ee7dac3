"""Behavioural cloning: train a steering network, evaluate it in closed loop, and drive with it.

    run = cloning.train("udacity", "model.h5")
    cloning.evaluate("model.h5", track="lake")

Each name is imported on first use, so `import cloning` is fast and has no side effects.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = [
    "CloningError",
    "Recipe",
    "batches",
    "convert",
    "demo",
    "drive",
    "evaluate",
    "export",
    "features",
    "inspect",
    "open_model",
    "read_recording",
    "record",
    "search",
    "signs",
    "simulate",
    "train",
    "trim",
    "video",
]

_MODULES_BY_NAME = {
    "CloningError": "errors",
    "Recipe": "steering.recipe",
    "batches": "workflows.train",
    "convert": "workflows.models",
    "demo": "workflows.demo",
    "drive": "workflows.drive",
    "evaluate": "workflows.evaluate",
    "export": "workflows.models",
    "features": "workflows.models",
    "inspect": "workflows.inspect",
    "open_model": "steering.pilot",
    "read_recording": "recordings.reader",
    "record": "workflows.record",
    "search": "workflows.search",
    "simulate": "simulator.fake_unity",
    "train": "workflows.train",
    "trim": "workflows.trim",
    "video": "workflows.video",
}

if TYPE_CHECKING:
    from cloning import signs
    from cloning.errors import CloningError
    from cloning.recordings.reader import read_recording
    from cloning.simulator.fake_unity import simulate
    from cloning.steering.pilot import open_model
    from cloning.steering.recipe import Recipe
    from cloning.workflows.demo import demo
    from cloning.workflows.drive import drive
    from cloning.workflows.evaluate import evaluate
    from cloning.workflows.inspect import inspect
    from cloning.workflows.models import convert, export, features
    from cloning.workflows.record import record
    from cloning.workflows.search import search
    from cloning.workflows.train import batches, train
    from cloning.workflows.trim import trim
    from cloning.workflows.video import video
else:

    def __getattr__(name: str) -> object:
        if name == "signs":
            return importlib.import_module("cloning.signs")
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module 'cloning' has no attribute {name!r}; expected one of {', '.join(__all__)}")
        return getattr(importlib.import_module(f"cloning.{_MODULES_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
