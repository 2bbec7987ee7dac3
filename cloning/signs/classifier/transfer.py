"""Transfer learning: fine-tunes a trained classifier on new classes while it keeps rejecting the other signs."""

import numpy as np

from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.models.graph import Layer, ModelGraph
from cloning.models.keras_conversion import build_keras_model
from cloning.models.layer_types import CONVOLUTION_LAYERS
from cloning.models.summary import hash_graph
from cloning.signs.classifier.inference import SignClassifier
from cloning.signs.data.dataset import group_by_label
from cloning.signs.data.images import CachedImages
from cloning.signs.recipe import SMALL_DATASET_SIZE

_MIN_MATCH_PROBABILITY = 0.5  # the mean probability at which a new class is the same sign as a base class
_MIN_NEW_CLASS_PROBABILITY = 0.2
_MAX_IMAGES_PER_CLASS = 64
_TRAINABLE_CONVOLUTION_COUNT = 4  # the last ones; the first detect edges and colors, which all signs share
_NEW_CLASSES_LAYER = "new_classes"
_OTHER_CLASSES_LAYER = "others"


class TransferNetwork:
    """Replaces the head of `base_model` with one for `class_names`.

    The base outputs that match no new class are kept, and together mean "none of these". A model of five classes
    therefore still rejects the other signs, although it trains on no photo of them.
    """

    def __init__(self, base_model: SignClassifier, images: CachedImages, class_names: tuple[str, ...]) -> None:
        self._base_model = base_model
        self._graph = base_model.network.graph
        self.name = f"from {base_model.name}"
        self.code = hash_graph(self._graph)
        self._is_small_dataset = len(images) < SMALL_DATASET_SIZE
        self._base_head = _find_last_dense_layer(self._graph, base_model.name)

        kernel, *bias = self._base_head.weights
        base_weights = np.vstack([kernel, bias[0] if bias else np.zeros(kernel.shape[1])])  # a column per output
        class_mapping = _estimate_class_mapping(base_model, images, class_names, output_count=kernel.shape[1])
        self._is_matched_output = class_mapping.max(axis=0) >= _MIN_MATCH_PROBABILITY
        if base_model.has_other_class:
            self._is_matched_output[-1] = False
        self._new_class_weights = base_weights @ class_mapping.T
        self._other_weights = base_weights[:, ~self._is_matched_output]
        if not base_model.has_other_class:
            self._other_weights = np.c_[self._other_weights, base_weights.mean(axis=1)]
        self.other_output_count = self._other_weights.shape[1]

    def is_new_class(self, images: np.ndarray) -> np.ndarray:
        """Return a mask of the `images` that the base model assigns to one of the new classes."""
        probabilities = self._base_model.network.predict(images)
        return probabilities[:, self._is_matched_output].sum(axis=1) > _MIN_NEW_CLASS_PROBABILITY

    def build_model(self) -> keras.Model:
        """Return a model with a logit for each new class, and a final logit for all the other signs together."""
        base = build_keras_model(self._graph)
        if self._is_small_dataset:
            self._freeze_layers(base)
        features = base.get_layer(self._base_head.name).input
        class_logits = _add_dense_layer(features, self._new_class_weights, _NEW_CLASSES_LAYER)
        other_logits = _add_dense_layer(
            features, self._other_weights, _OTHER_CLASSES_LAYER, trainable=not self._is_small_dataset
        )
        other_logit = keras.ops.logsumexp(other_logits, axis=1, keepdims=True)
        return keras.Model(base.inputs[0], keras.ops.concatenate([class_logits, other_logit], axis=1))

    def build_inference_model(self, model: keras.Model, temperature: float) -> keras.Model:
        """Merge the two heads of `model` into one Dense softmax layer, so that the result can be fine-tuned again."""
        heads = [model.get_layer(name) for name in (_NEW_CLASSES_LAYER, _OTHER_CLASSES_LAYER)]
        weights = np.hstack([np.vstack(head.get_weights()) for head in heads]) / temperature
        probabilities = _add_dense_layer(heads[0].input, weights, self._base_head.name, activation="softmax")
        return keras.Model(model.inputs[0], probabilities)

    def _freeze_layers(self, model: keras.Model) -> None:
        """Freeze the first convolutions, and batch normalization, whose statistics a few images would skew."""
        convolution_names = [layer.name for layer in self._graph.layers if layer.class_name in CONVOLUTION_LAYERS]
        trainable_names = convolution_names[-_TRAINABLE_CONVOLUTION_COUNT:]
        layer_names = [layer.name for layer in model.layers]
        first_trainable_index = layer_names.index(trainable_names[0]) if trainable_names else 0
        for index, layer in enumerate(model.layers):
            layer.trainable &= index >= first_trainable_index and not isinstance(layer, keras.layers.BatchNormalization)


def _estimate_class_mapping(
    base_model: SignClassifier, images: CachedImages, class_names: tuple[str, ...], output_count: int
) -> np.ndarray:
    """Return the mean output of `base_model` for each new class. A class with no images is matched by name."""
    base_names = base_model.class_names
    mapping = np.array([[name == base_name for base_name in base_names] for name in class_names], float)
    mapping = np.pad(mapping, [(0, 0), (0, output_count - len(base_names))])
    labels = images.signs.labels
    for indexes in group_by_label(labels):
        batch = images.stack_images(indexes[:: len(indexes) // _MAX_IMAGES_PER_CLASS + 1])
        mapping[labels[indexes[0]]] = base_model.network.predict(batch).mean(axis=0)
    return mapping


def _add_dense_layer(
    features: keras.KerasTensor, weights: np.ndarray, name: str, activation: str | None = None, trainable: bool = True
) -> keras.KerasTensor:
    """Apply a Dense layer initialized from `weights`: the kernel, with the bias as its last row."""
    layer = keras.layers.Dense(weights.shape[1], activation, name=name, trainable=trainable)
    output = layer(features)
    layer.set_weights([weights[:-1], weights[-1]])
    return output


def _find_last_dense_layer(graph: ModelGraph, model_name: str) -> Layer:
    """Return the Dense layer that produces the logits, skipping the shape-preserving layers after it."""
    layer = graph.output
    while layer.class_name != "Dense" and len(layer.inputs) == 1 and layer.inputs[0].shape == layer.shape:
        layer = layer.inputs[0]
    if layer.class_name != "Dense":
        raise CloningError(f"{model_name} does not end in a Dense layer, so its classes cannot be replaced")
    return layer
