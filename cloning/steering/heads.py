"""The second output of a steering model: a speed in mph, or a throttle.

The network is saved without it. Its weights go into the file's metadata, for `ModelGraph.add_head`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cloning.errors import CloningError
from cloning.models.backend import keras
from cloning.models.errors import MALFORMED_DATA_ERRORS
from cloning.models.graph import ModelGraph
from cloning.models.keras_conversion import flatten_layers
from cloning.models.metadata import HeadKind, HeadParameters, ModelMetadata
from cloning.models.runtime import Network
from cloning.models.steering_model import SteeringModel
from cloning.models.throttle import check_throttle
from cloning.recordings.recording import ControlSource, Recording
from cloning.steering.labels import compute_speed_range, compute_throttle_range

type Limits = tuple[float, float]

HEAD_KINDS: tuple[HeadKind, ...] = ("speed", "throttle")
NO_TARGET = -1.0
_LAYER_NAME = "speed_output"


@dataclass(frozen=True)
class Head:
    """A head to train. Its layer outputs a fraction of the upper limit."""

    kind: HeadKind
    limits: Limits
    throttle_limits: Limits | None  # of the throttle that is saved, which a speed head is mapped onto
    base: HeadParameters | None = None  # of the model that is being fine-tuned

    def attach_to_model(self, model: keras.Model) -> keras.Model | None:
        """Return a model that shares the layers of `model` and outputs steering and this head.

        Return None if `model` does not end in a Dense layer with a flat input.
        """
        is_nested = [isinstance(layer, keras.Model) for layer in model.layers[-2:]]
        if is_nested == [False, True]:  # a custom network after the scaling layers
            inner_model = self.attach_to_model(model.layers[-1])
            return inner_model and keras.Model(model.inputs[0], inner_model(model.layers[-2].output))
        candidates = [layer for layer in model.layers if isinstance(layer, keras.layers.Dense | keras.Model)]
        if not candidates or isinstance(candidates[-1], keras.Model) or len(candidates[-1].input.shape) != 2:
            return None
        layer = keras.layers.Dense(1, kernel_initializer="zeros", bias_initializer="ones", name=_LAYER_NAME)
        head_output = layer(candidates[-1].input)
        if self.base:
            scale = self.limits[1]
            layer.set_weights([np.reshape(self.base.weights, (-1, 1)) / scale, np.array([self.base.bias]) / scale])
        steering = keras.ops.reshape(model.outputs[0], (-1, math.prod(model.outputs[0].shape[1:])))[:, :1]
        return keras.Model(model.inputs[0], keras.ops.concatenate([steering, head_output], axis=1))

    def needs_base_targets(self, recordings: Sequence[Recording]) -> bool:
        """Return whether there is a base head, and `recordings` are all takeovers or one lacks this head's unit."""
        compute_range = compute_speed_range if self.kind == "speed" else compute_throttle_range
        ranges = [compute_range([recording]) for recording in _exclude_takeovers(recordings)]
        return self.base is not None and (not ranges or None in ranges)

    def compute_targets(self, labels: np.ndarray) -> np.ndarray:
        """Convert `labels`, in this head's unit, to targets for its layer. NaN becomes `NO_TARGET`."""
        if self.kind == "throttle":  # not raised, since a model car has no speed controller
            return np.nan_to_num(np.clip(labels, *self.limits) / self.limits[1], nan=NO_TARGET)
        # An uncertain network predicts near the mean, and the loss favors low speeds, so targets are raised.
        fraction = labels / self.limits[1]
        return np.nan_to_num(1.06 * fraction + 0.25 * np.maximum(fraction - 0.45, 0), nan=NO_TARGET)

    def fill_missing_targets(self, targets: np.ndarray, inputs: np.ndarray, base_model: keras.Model) -> np.ndarray:
        """Replace `NO_TARGET` with the output of `base_model`, an untrained result of `attach_to_model`, for `inputs`.

        The head reads features that fine-tuning changes, so without a target its output would drift.
        """
        is_missing = targets == NO_TARGET
        if not is_missing.any():
            return targets
        assert self.base
        outputs = np.asarray(base_model(inputs.astype(np.float32), training=False))[:, 1:]
        if self.limits != self.base.limits:  # wider limits would no longer clip what the base's did
            outputs = outputs.clip(*np.divide(self.base.limits, self.limits[1]))
        return np.where(is_missing, outputs.clip(0), targets).astype(targets.dtype)

    def add_to_metadata(self, metadata: ModelMetadata, attached_model: keras.Model) -> ModelMetadata:
        """Return `metadata` with this head's trained weights, from a model that `attach_to_model` returned."""
        layer = next(layer for layer in flatten_layers(attached_model) if layer.name == _LAYER_NAME)
        weights, bias = (array.ravel() * self.limits[1] for array in layer.get_weights())
        if self.kind == "speed":
            metadata = replace(metadata, speed_head=HeadParameters(tuple(weights.tolist()), bias.item(), self.limits))
        if not self.throttle_limits:
            return metadata
        # The throttle is a linear map of this head's range onto `throttle_limits`.
        low, high = self.limits
        min_throttle, max_throttle = self.throttle_limits
        gain = (max_throttle - min_throttle) / (high - low) if high > low else 0.0
        throttle_bias = min_throttle + gain * (bias.item() - low)
        throttle_head = HeadParameters(tuple((gain * weights).tolist()), throttle_bias, self.throttle_limits)
        return replace(metadata, throttle_head=throttle_head)


def choose_head(
    recordings: Sequence[Recording], base_model: SteeringModel | None = None, keep_limits: bool = False
) -> Head | None:
    """Keep the kind of head that `base_model` has. Without one, use speed if `recordings` log it, or else throttle.

    The base's limits widen to include the range in `recordings`, unless `keep_limits` is set.
    """
    speed_limits = compute_speed_range(_exclude_takeovers(recordings))
    throttle_limits = compute_throttle_range(_exclude_takeovers(recordings))
    base_speed = read_head(base_model, "speed") if base_model else None
    base_throttle = read_head(base_model, "throttle") if base_model else None
    vehicle = recordings[0].vehicle
    if base_model and not keep_limits and not check_throttle(base_model.model_metadata).is_valid:
        if vehicle.profile.is_throttle_exportable or not vehicle.rig:
            base_throttle = None  # a full-size car's throttle is unsafe on what may be a model car
        if vehicle.profile.is_throttle_exportable and throttle_limits and not speed_limits:
            base_speed = None  # or the exported throttle would follow the other car's speeds
    if base_throttle:
        # With no speed labels, the throttle that is derived from a speed head must not change either.
        is_fixed = keep_limits or (base_speed and not speed_limits)
        throttle_limits = _merge_limits(base_throttle.limits, None if is_fixed else throttle_limits)
    if base_speed:
        speed_limits = _merge_limits(base_speed.limits, None if keep_limits else speed_limits)
    if speed_limits and (base_speed or not base_throttle):
        return Head("speed", speed_limits, throttle_limits, base_speed)
    return Head("throttle", throttle_limits, throttle_limits, base_throttle) if throttle_limits else None


def read_head(model: SteeringModel, kind: HeadKind) -> HeadParameters | None:
    """Return the stored head of `kind`, or None if there is none. Raise if it does not fit the network."""
    try:
        head = model.model_metadata.get_head(kind)
        if head:
            _build_head_graph(model, head)
    except MALFORMED_DATA_ERRORS:
        raise CloningError(f"{model.name}: the {kind} weights in its metadata are damaged") from None
    return head


def predict_head(model: SteeringModel, kind: HeadKind, frames: np.ndarray) -> np.ndarray | None:
    """Return the output of the stored head of `kind` for each frame, or None if `model` has none."""
    head = read_head(model, kind)
    return None if head is None else Network.from_graph(_build_head_graph(model, head)).predict(frames).ravel()


def _build_head_graph(model: SteeringModel, head: HeadParameters) -> ModelGraph:
    """Return a copy of the model's graph whose only output is `head`."""
    graph = ModelGraph(model.network.graph.input.shape)
    graph.add_graph(model.network.graph, graph.input)
    graph.add_head(list(head.weights), head.bias, *head.limits)
    assert graph.head_output
    graph.output = graph.head_output
    graph.head_output = None
    return graph


def _exclude_takeovers(recordings: Sequence[Recording]) -> list[Recording]:
    """Omit the recordings that are all takeover: the person only steered, so speed and throttle are not labels."""
    return [recording for recording in recordings if not recording.get_control_mask(ControlSource.TAKEOVER).all()]


def _merge_limits(limits: Limits, other: Limits | None) -> Limits:
    return limits if other is None else (min(limits[0], other[0]), max(limits[1], other[1]))
