"""The network to train: built-in, custom or pretrained. Each is saved as a model that takes the raw frame."""

from collections import Counter
from typing import Any, Protocol

import numpy as np

from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.models.graph import ModelGraph
from cloning.models.importers.donkeycar import BINS_LAYER_NAME
from cloning.models.keras_conversion import build_keras_model
from cloning.models.shapes import Shape, format_shape
from cloning.models.steering_model import SteeringModel
from cloning.models.summary import hash_graph
from cloning.recordings.recording import Recording
from cloning.steering.architectures import add_scaling_layers, add_steering_layers
from cloning.steering.input_transform import NO_MARGINS, InputTransform, Margins
from cloning.steering.recipe import Recipe
from cloning.training.model_factory import ModelBuildError, ModelFactory, extract_verified_graph
from cloning.training.settings import CUSTOM_NETWORK

_NO_BUILT_IN_LAYERS = {"colour_layer": False, "dropout": 0.0}  # fields that only the built-in networks read
_NO_CROP = {"crop_top": 0, "crop_bottom": 0, "crop_near": 0.0, "crop_sky": 0.0, "crop_sides": 0.0}
_INHERITED_FIELDS = ("network", "input_height", "input_width", "crop_sides", "standardise", *_NO_BUILT_IN_LAYERS)
_FIXED_BY_BASE_MODEL = "the base model determines the network and the crop"
_PER_PIXEL_LAYERS = ("Rescaling", "Dense", "ReLU", "Activation")


class SteeringNetwork(Protocol):
    """Builds the Keras models for training and for inference."""

    name: str
    recipe: Recipe  # with the values that this network fixes
    input_transform: InputTransform
    fixed_fields: dict[str, str]  # the recipe fields that it fixes, each with the reason
    graph_hash: str  # distinguishes it from other networks with the same recipe; empty if the recipe determines it

    def build_model(self) -> keras.Model:
        """Return a new model to train."""
        ...

    def format_inputs(self, images: np.ndarray) -> np.ndarray:
        """Convert the sampler's images to that model's inputs."""
        ...

    def build_inference_model(self, trained_model: keras.Model) -> keras.Model:
        """Return a model of stock layers that takes the raw frame, with the weights of `trained_model`."""
        ...


def create_network(
    recipe: Recipe,
    recording: Recording,
    model_factory: ModelFactory | None = None,
    base_model: SteeringModel | None = None,
) -> SteeringNetwork:
    """Return the network for the frames of `recording`: that of `model_factory`, `base_model` or else `recipe`."""
    if model_factory:
        return CustomNetwork(recipe, recording, model_factory)
    if base_model is None:
        if recipe.network == CUSTOM_NETWORK:
            raise CloningError("the recipe is for a custom network; name it with `network='FILE.py:FUNCTION'`")
        return BuiltInNetwork(recipe, recording)
    if base_model.frame_shape != recording.frame_shape:
        raise CloningError(
            f"the base model takes frames of {format_shape((*base_model.frame_shape, 3))}, "
            f"but {recording.source} has {format_shape((*recording.frame_shape, 3))}"
        )
    metadata = base_model.model_metadata
    if metadata.input_transform is not None or metadata.is_malformed("framing"):
        return BuiltInNetwork(recipe, recording, base_model)
    return PretrainedNetwork(recipe, recording, base_model)


class BuiltInNetwork:
    """The architecture that `recipe` names, or that of `base_model` with its weights."""

    def __init__(self, recipe: Recipe, recording: Recording, base_model: SteeringModel | None = None) -> None:
        self._base_model = base_model
        self.recipe = recipe
        self.fixed_fields: dict[str, str] = {}
        self.graph_hash = ""
        if base_model:
            inherited_values = _read_inherited_values(base_model, recording.frame_shape[0])
            changed_names = [name for name, value in inherited_values.items() if getattr(recipe, name) != value]
            self.recipe = recipe.changed(inherited_values)
            self.fixed_fields = dict.fromkeys([*changed_names, "crop_near", "crop_sky"], _FIXED_BY_BASE_MODEL)
            self.graph_hash = hash_graph(base_model.network.graph, include_weights=True)
        self.name = self.recipe.network
        self.input_transform = InputTransform.from_recipe(self.recipe, recording)

    def build_model(self) -> keras.Model:
        image = keras.Input((*self.input_transform.size, 3), name="image")
        model = keras.Model(image, add_steering_layers(image, self.recipe, is_inference=False))
        if self._base_model:
            weights = self._base_model.to_keras().get_weights()
            if [weight.shape for weight in weights] != [tuple(weight.shape) for weight in model.weights]:
                raise CloningError("the base model's weights do not match its recipe; use the file that train wrote")
            model.set_weights(weights)
        return model

    def format_inputs(self, images: np.ndarray) -> np.ndarray:
        return images

    def build_inference_model(self, trained_model: keras.Model) -> keras.Model:
        batch_size = 1 if self.recipe.network == "recurrent" else None
        frame = keras.Input((*self.input_transform.frame_shape, 3), batch_size=batch_size, name="frame")
        image = frame
        for class_name, config in _list_input_layers(self.input_transform):
            image = getattr(keras.layers, class_name)(**config)(image)
        model = keras.Model(frame, add_steering_layers(image, self.recipe, is_inference=True), name="steering_model")
        model.set_weights(trained_model.get_weights())
        return model


class CustomNetwork:
    """A custom network. It gets the recipe's crop at the size that it declares, or raw frames if it declares those."""

    def __init__(self, recipe: Recipe, recording: Recording, model_factory: ModelFactory) -> None:
        self.name = model_factory.name
        self._model_factory = model_factory
        frame_shape = (*recording.frame_shape, 3)
        requested_shape = (recipe.input_height, recipe.input_width, 3)
        self._build_shape, graph = _select_build_shape(model_factory, requested_shape, frame_shape)
        height, width, channel_count = graph.input.shape
        if channel_count != 3:
            raise CloningError(
                f"{self.name} takes {channel_count} channel(s), and frames are RGB; convert them inside it, "
                "as with Lambda(lambda x: tf.image.rgb_to_grayscale(x))"
            )
        if graph.output.shape != (1,):
            raise CloningError(f"{self.name} has an output of shape {graph.output.shape}; end it with Dense(1)")
        self.graph_hash = hash_graph(graph)
        self._takes_raw_frames = graph.input.shape == frame_shape
        self._needs_scaling = not (self._takes_raw_frames or graph.has_input_scaling())

        fixed_values: dict[str, object] = dict(_NO_BUILT_IN_LAYERS)
        if (height, width) != (recipe.input_height, recipe.input_width):
            fixed_values |= {"input_height": height, "input_width": width}
        if not self._needs_scaling:
            fixed_values["standardise"] = False
        if self._takes_raw_frames:
            fixed_values |= _NO_CROP
        self.recipe = recipe.changed(fixed_values | {"network": CUSTOM_NETWORK})
        self.fixed_fields = dict.fromkeys(fixed_values, f"{self.name} determines that")
        if self._takes_raw_frames:
            self.input_transform = InputTransform.from_margins(recording, _find_crop_margins(graph))
        else:
            self.input_transform = InputTransform.from_recipe(self.recipe, recording)

    def build_model(self) -> keras.Model:
        model = self._model_factory(self._build_shape)
        if not self._needs_scaling:
            return model
        image = keras.Input((*self.input_transform.size, 3), name="image")
        return keras.Model(image, model(add_scaling_layers(image, self.recipe)))

    def format_inputs(self, images: np.ndarray) -> np.ndarray:
        return _pad_to_frames(images, self.input_transform) if self._takes_raw_frames else images

    def build_inference_model(self, trained_model: keras.Model) -> keras.Model:
        return build_standalone_model(trained_model, self.name, self.input_transform)


class PretrainedNetwork:
    """A base model that does not have a built-in architecture. It is fine-tuned on raw frames."""

    def __init__(self, recipe: Recipe, recording: Recording, base_model: SteeringModel) -> None:
        self._graph = base_model.network.graph
        if base_model.is_recurrent:
            raise CloningError(f"{base_model.name} has a stateful layer, so it cannot be trained on shuffled samples")
        if any(layer.name == BINS_LAYER_NAME for layer in self._graph.layers):
            raise CloningError(
                f"{base_model.name} selects one of a few angles, so it cannot be fine-tuned; train a new model"
            )
        height, width = recording.frame_shape
        fixed_values = {
            "network": CUSTOM_NETWORK,
            "input_height": height,
            "input_width": width,
            "standardise": False,
            **_NO_BUILT_IN_LAYERS,
            **_NO_CROP,
        }
        source_files = base_model.network.source_files
        self.name = source_files[0].name if source_files else base_model.name
        self.recipe = recipe.changed(fixed_values)
        self.fixed_fields = dict.fromkeys(fixed_values, _FIXED_BY_BASE_MODEL)
        self.input_transform = InputTransform.from_margins(recording, _find_crop_margins(self._graph))
        self.graph_hash = hash_graph(self._graph, include_weights=True)

    def build_model(self) -> keras.Model:
        return build_keras_model(self._graph)

    def format_inputs(self, images: np.ndarray) -> np.ndarray:
        return _pad_to_frames(images, self.input_transform)

    def build_inference_model(self, trained_model: keras.Model) -> keras.Model:
        return trained_model


def build_standalone_model(trained_model: keras.Model, name: str, input_transform: InputTransform) -> keras.Model:
    """Return a copy of `trained_model` in stock layers, preceded by `input_transform` unless it takes raw frames."""
    trained_graph = extract_verified_graph(trained_model, name)
    graph = ModelGraph((*input_transform.frame_shape, 3))
    if trained_graph.input.shape != graph.input.shape:
        for class_name, config in _list_input_layers(input_transform):
            graph.add_layer(class_name, graph.output, **config)
    graph.add_graph(trained_graph, graph.output)
    return build_keras_model(graph)


def _read_inherited_values(base_model: SteeringModel, frame_height: int) -> dict[str, object]:
    """Return the recipe values that reproduce the architecture and the crop of `base_model`."""
    stored_recipe = base_model.model_metadata.recipe or {}
    stored_crop = base_model.model_metadata.input_transform or {}
    try:
        values = {name: stored_recipe[name] for name in _INHERITED_FIELDS}
        return values | {"crop_top": stored_crop["top"], "crop_bottom": frame_height - stored_crop["bottom"]}
    except (KeyError, TypeError):
        raise CloningError("the recipe in the base model's metadata is damaged") from None


def _list_input_layers(input_transform: InputTransform) -> list[tuple[str, dict[str, Any]]]:
    """Return the class name and config of each Keras layer that implements `input_transform`."""
    pool_size = input_transform.pool
    height, width = input_transform.size
    layers: list[tuple[str, dict[str, Any]]] = [("Cropping2D", {"name": "crop", "cropping": input_transform.margins})]
    if pool_size != (1, 1):
        pool_config = {"name": "pool", "pool_size": pool_size, "strides": pool_size, "padding": "valid"}
        layers.append(("AveragePooling2D", pool_config))
    return [*layers, ("Resizing", {"name": "resize", "height": height, "width": width})]


def _select_build_shape(
    model_factory: ModelFactory, requested_shape: Shape, frame_shape: Shape
) -> tuple[Shape, ModelGraph]:
    """Return the input shape to build with, and the resulting graph. A network that crops gets `frame_shape`."""
    try:
        graph = model_factory.build_verified_graph(requested_shape)
    except CloningError as error:
        # Its crop may be too large for `requested_shape`.
        try:
            graph = model_factory.build_verified_graph(frame_shape)
        except CloningError as retry_error:
            raise (error if isinstance(retry_error, ModelBuildError) else retry_error) from error.__cause__
        if not np.any(_find_crop_margins(graph)):
            raise
        return frame_shape, graph
    if np.any(_find_crop_margins(graph)) and graph.input.shape != frame_shape:
        return frame_shape, model_factory.build_verified_graph(frame_shape)
    return requested_shape, graph


def _find_crop_margins(graph: ModelGraph) -> Margins:
    """Return the margins of a crop that precedes every branch and every layer that reads neighboring pixels."""
    consumer_counts = Counter(source for layer in graph.layers for source in layer.inputs)
    for layer in graph.layers:
        if len(layer.inputs) > 1 or consumer_counts[layer.inputs[0]] > 1:
            break
        if layer.class_name == "Cropping2D":
            margins: Margins = layer.config["cropping"]
            return margins
        if layer.class_name not in _PER_PIXEL_LAYERS:
            break
    return NO_MARGINS


def _pad_to_frames(images: np.ndarray, input_transform: InputTransform) -> np.ndarray:
    """Pad `images` with black over the margins that the network crops."""
    frames = np.zeros((len(images), *input_transform.frame_shape, 3), np.uint8)
    frames[:, input_transform.top : input_transform.bottom, input_transform.left : input_transform.right] = images
    return frames
