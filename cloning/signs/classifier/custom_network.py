"""Adapts a caller's network to the sign classifier's input and output."""

import logging

from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.models.shapes import format_shape
from cloning.models.summary import hash_graph
from cloning.signs.classifier.calibration import has_softmax_output
from cloning.signs.classifier.color import add_color_preprocessing
from cloning.signs.recipe import SignRecipe
from cloning.training.model_factory import ModelFactory
from cloning.training.settings import CUSTOM_NETWORK

logger = logging.getLogger(__name__)


class CustomClassifier:
    """A caller's network, with color preprocessing added if it has no input scaling, and a head if it has none.

    `recipe` has the values that the network determines, and `fixed_fields` maps those fields to the reason.
    """

    def __init__(self, factory: ModelFactory, recipe: SignRecipe, class_count: int) -> None:
        self.name = factory.name
        self._factory = factory
        self._requested_input_shape = (recipe.side, recipe.side, 3)
        self._requested_output_count = recipe.count_outputs(class_count)
        graph = factory.build_verified_graph(self._requested_input_shape, self._requested_output_count)
        self.code = hash_graph(graph)
        self.outputs_logits = not has_softmax_output(graph)
        self._needs_preprocessing = not graph.has_input_scaling()

        fixed_values = {"dropout": 0.0, **self._resolve_input_fields(graph.input.shape, recipe)}
        if graph.output.shape == (class_count,) and recipe.has_other_class:
            logger.info('%s has no output for "none of the classes", so it trains on no synthetic samples.', self.name)
            fixed_values["composed_share"] = 0.0
        self.recipe = recipe.changed(fixed_values | {"network": CUSTOM_NETWORK})
        self.fixed_fields = dict.fromkeys(fixed_values, f"{self.name} determines it")

        self._output_count = self.recipe.count_outputs(class_count)
        self._needs_head = graph.output.shape != (self._output_count,)
        if self._needs_head and not self.outputs_logits:
            raise CloningError(
                f"{self.name} ends in a softmax of {graph.output.shape[-1]}, and the data has {class_count} classes; "
                "write it as build(input_shape, classes), and end it with Dense(classes)"
            )
        if self._needs_head:
            logger.info("%s does not have one output per class, so a final Dense layer is added.", self.name)

    def build_model(self) -> keras.Model:
        """Return a new model that takes raw RGB and has `recipe.count_outputs` outputs."""
        model = self._factory(self._requested_input_shape, self._requested_output_count)
        if not (self._needs_preprocessing or self._needs_head):
            return model
        image = keras.Input((self.recipe.side, self.recipe.side, 3), name="image")
        x = model(add_color_preprocessing(image, self.recipe.colour) if self._needs_preprocessing else image)
        if self._needs_head:
            x = keras.layers.Dense(self._output_count, name="classes")(keras.layers.Flatten()(x))
        return keras.Model(image, x)

    def _resolve_input_fields(self, input_shape: tuple[int, ...], recipe: SignRecipe) -> dict[str, object]:
        """Return the values of `side` and `colour` that `input_shape` requires. Raise if it is not a square image."""
        height, width, channel_count = input_shape
        if height != width or channel_count not in ((1, 3) if self._needs_preprocessing else (3,)):
            raise CloningError(f"{self.name} takes {format_shape(input_shape)}, but signs are square RGB images")
        values: dict[str, object] = {}
        if height != recipe.side:
            values["side"] = height
        if not self._needs_preprocessing:
            values["colour"] = "rgb"
        elif (channel_count == 1) != (recipe.colour in ("grey", "local")):
            values["colour"] = "grey" if channel_count == 1 else "rgb"
        return values
