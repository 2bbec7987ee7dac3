"""Builds custom networks. This is the only module that runs a user's code, and only code that the user has named."""

import inspect
import logging
import re
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cloning.arguments import KerasModel
from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.models.export import check_against_keras
from cloning.models.graph import ModelGraph
from cloning.models.importers.keras.architecture import import_graph
from cloning.models.keras_conversion import build_keras_model, flatten_layers, serialize_keras_model
from cloning.models.loading import get_model_name
from cloning.models.runtime import Network
from cloning.models.shapes import Shape
from cloning.training.task import NetworkLike

logger = logging.getLogger(__name__)

_LIBRARY_DIRECTORIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1]))
# Above the rounding error of a network that takes unscaled pixels, and far below the error from a misread layer.
_OUTPUT_TOLERANCE = 1e-2
_MAX_CAUSE_LENGTH = 300


class ModelBuildError(CloningError):
    """The user's code raised an exception."""


class ModelFactory:
    """Creates Keras models from a function, from the string "FILE.py:FUNCTION", or as copies of a Keras model."""

    def __init__(self, network: NetworkLike) -> None:
        self._import_directory: str | None = None
        if isinstance(network, str):
            self._build_function = self._load_function(network)
        elif isinstance(network, KerasModel):
            self.name = get_model_name(network)
            self._build_function = _create_copy_function(extract_verified_graph(network, self.name))
        else:
            self.name = getattr(network, "__name__", "").replace("<lambda>", "") or "your network"
            self._build_function = network

    def __call__(self, input_shape: Shape, class_count: int | None = None) -> keras.Model:
        """Return a new model. `class_count` is passed to a build function that has a second parameter for it."""
        with self._run_user_code(f"{self.name} failed for an input of {input_shape}"):
            model = self._build_function(*self._select_arguments(input_shape, class_count))
            if isinstance(model, keras.Sequential) and not model.built:
                model.build((None, *input_shape))
        if not isinstance(model, KerasModel):
            raise CloningError(f"{self.name} must return a Keras model, and it returned {type(model).__name__}")
        return model

    def build_verified_graph(self, input_shape: Shape, class_count: int | None = None) -> ModelGraph:
        """Build a model and return its graph. Raise, naming the layer, if it could not be trained and then run."""
        model = self(input_shape, class_count)
        graph = extract_verified_graph(model, self.name)
        self._check_trainable(model, graph, is_classifier=class_count is not None)
        if self(input_shape, class_count) is model:
            # Each run needs a separate model, or a search would continue training the same weights.
            self._build_function = _create_copy_function(graph)
        elif model.compiled:
            logger.info("%s is compiled, but it is trained with the recipe's optimizer and loss.", self.name)
        return graph

    def _check_trainable(self, model: keras.Model, graph: ModelGraph, is_classifier: bool) -> None:
        if len(model.outputs) > 1:
            raise CloningError(f"{self.name} has {len(model.outputs)} outputs, and training expects one")
        if not model.trainable_weights:
            raise CloningError(f"{self.name} has no trainable weights")
        flip_layers = [layer for layer in flatten_layers(model) if isinstance(layer, keras.layers.RandomFlip)]
        if flip_layers and not is_classifier:
            raise CloningError(
                f"layer {flip_layers[0].name!r} of {self.name} would flip images but not their steering labels; "
                "remove it, since the recipe flips both"
            )
        stateful_names = _list_stateful_layers(graph)
        if stateful_names:
            raise CloningError(f"layer {stateful_names[0]!r} of {self.name} is stateful, but samples are shuffled")

    def _load_function(self, specifier: str) -> Callable[..., object]:
        """Run the file in "FILE.py:FUNCTION", and return its function."""
        file_name, _, function_name = specifier.rpartition(":")
        if not file_name.endswith(".py"):
            raise CloningError(f"there is no network {specifier!r}; name a custom one as FILE.py:FUNCTION")
        path = Path(file_name)
        if not path.is_file():
            raise CloningError(f"{file_name} does not exist")
        self.name = f"{path.name}:{function_name}"
        self._import_directory = str(path.absolute().parent)
        with self._run_user_code(f"{file_name} could not be run"):
            namespace = runpy.run_path(file_name)
        function: object = namespace.get(function_name)
        if not callable(function):
            module_name = namespace["__name__"]
            defined_names = [
                name for name, value in namespace.items() if getattr(value, "__module__", None) == module_name
            ]
            raise CloningError(
                f"{file_name} has no function {function_name!r}; it has {', '.join(defined_names) or 'none'}"
            )
        return function

    def _select_arguments(self, input_shape: Shape, class_count: int | None) -> Sequence[object]:
        """Return those of the arguments that the build function's signature takes."""
        parameters = list(inspect.signature(self._build_function).parameters.values())
        if class_count and len(parameters) > 1:
            second = parameters[1]
            if second.default is second.empty or "class" in second.name:
                return input_shape, class_count
        return (input_shape,) if parameters else ()

    @contextmanager
    def _run_user_code(self, error_prefix: str) -> Iterator[None]:
        """Let the block import from its file's directory, and convert any exception to `ModelBuildError`."""
        if self._import_directory:
            sys.path.insert(0, self._import_directory)
        try:
            yield
        except (Exception, SystemExit) as error:
            raise ModelBuildError(error_prefix + _describe_user_error(error)) from error
        finally:
            if self._import_directory in sys.path:
                sys.path.remove(self._import_directory)


def extract_verified_graph(model: keras.Model, name: str) -> ModelGraph:
    """Return the graph of `model`. Raise unless it takes one image and the graph reproduces its outputs."""
    saved_model = serialize_keras_model(model, name)
    input_shape = tuple(model.inputs[0].shape[1:])
    if len(input_shape) != 3 or None in input_shape:
        raise CloningError(
            f"{name} takes a shape of {input_shape}; it must take one image of a fixed size, as Input(input_shape) does"
        )
    graph = import_graph(saved_model, input_shape)
    if len(model.outputs) == 1 and not _list_stateful_layers(graph):
        check_against_keras(Network.from_graph(graph), model, _OUTPUT_TOLERANCE)
    return graph


def _list_stateful_layers(graph: ModelGraph) -> list[str]:
    return [layer.name for layer in graph.layers if layer.config.get("stateful")]


def _create_copy_function(graph: ModelGraph) -> Callable[..., object]:
    return lambda: build_keras_model(graph)


def _describe_user_error(error: BaseException) -> str:
    """Return the innermost line of user code in the traceback, and the exception's message on one line."""
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if not frame.filename.startswith(("<", *_LIBRARY_DIRECTORIES))]
    location = f" at line {user_frames[-1].lineno} of {Path(user_frames[-1].filename).name}" if user_frames else ""
    # Keras adds terminal color codes and a list of the call's arguments.
    message = re.sub(r"\x1b\[\d+m", "", str(error)).partition("Arguments received")[0]
    cause = " ".join(message.split())[:_MAX_CAUSE_LENGTH]
    return f"{location}: {type(error).__name__}: {cause}"
