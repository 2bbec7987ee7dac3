"""A loaded steering model, and the pilots that drive with it."""

import logging
import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from cloning.arguments import Auto, KerasModel, reject_unused_arguments
from cloning.driving.speed_limits import compute_cornering_speed
from cloning.driving.vehicle import MODEL_CAR, UNITY, Vehicle
from cloning.errors import CloningError
from cloning.models.loading import get_model_name, load_network
from cloning.models.options import MODEL_LOGGER_NAME, ModelLoadOptions
from cloning.models.preprocessing import PreprocessingSpec
from cloning.models.runtime import Network, RecurrentState
from cloning.models.saliency import ActivationInspector
from cloning.models.shapes import format_shape
from cloning.process.environ import disable_onednn

if TYPE_CHECKING:
    import keras

logger = logging.getLogger(MODEL_LOGGER_NAME)

_SKY_COLOR = (135, 170, 220)
_GRASS_COLOR = (130, 130, 70)
_ROAD_COLOR = (115, 115, 105)
_HORIZON_FRACTION = 0.38  # of the frame height
_MAX_PLAUSIBLE_STEERING = 3  # a median output above this is in another unit, or has the wrong input scale
_SERVO_CENTER_DEGREES = 90
_MAX_SERVO_DEFLECTION_DEGREES = 70


class SteeringModel:
    """A model that takes raw RGB frames. One instance serves any number of pilots and threads."""

    def __init__(self, source: str | Path | KerasModel, options: ModelLoadOptions) -> None:
        self._source = source
        self.options = options
        self.name = get_model_name(source)
        self.network = load_network(source, "steering", options)
        self.frame_shape = cast("tuple[int, int]", self.network.input_shape[:2])  # height, width
        self.is_recurrent = self.network.is_recurrent
        self.chooses_speed = self.network.chooses_speed
        self.model_metadata = self.network.model_metadata
        self.metadata = self.model_metadata.to_dict()  # the public form; this package reads `model_metadata`
        spec = self.network.preprocessing
        self.notes = [spec.warning] if spec and spec.warning else []

    def __repr__(self) -> str:
        return f"<SteeringModel {self.name}, for frames of {format_shape(self.network.input_shape)}>"

    @property
    def vehicle(self) -> Vehicle:
        """The vehicle that the model was trained for. Its `rig` is None if the camera is unknown."""
        vehicle = self.model_metadata.parse_vehicle() or Vehicle()
        if vehicle.rig and vehicle.rig.frame_shape == self.frame_shape:
            return vehicle
        return replace(vehicle, rig=None)  # with added preprocessing, the frames come from another camera

    @property
    def simulated_vehicle(self) -> Vehicle:
        """The vehicle for simulated laps: `vehicle` or, if its camera is unknown, a built-in one."""
        if self.vehicle.rig:
            return self.vehicle
        return MODEL_CAR if MODEL_CAR.rig and self.frame_shape == MODEL_CAR.rig.frame_shape else UNITY

    @property
    def preprocess(self) -> str | None:
        """The SPEC that is applied around the network, if any."""
        return self.network.preprocessing.text if self.network.preprocessing else None

    @cached_property
    def probe_predictions(self) -> np.ndarray:
        """The outputs for three synthetic frames, in which the road leads left, ahead and right."""
        return self.predict(_render_probe_frames(*self.frame_shape))

    @property
    def outputs_degrees(self) -> bool:
        """Whether this is a third-party model whose outputs look like servo angles."""
        if not self.model_metadata.is_empty:
            return False
        return bool(np.all(np.abs(self.probe_predictions - _SERVO_CENTER_DEGREES) < _MAX_SERVO_DEFLECTION_DEGREES))

    def check_speed(self, speed_mph: float | Auto | None) -> None:
        """Raise CloningError if `speed_mph` is "auto" and the model has no speed head."""
        if speed_mph != "auto" or self.chooses_speed:
            return
        # Fine-tuning keeps a throttle head, and does not turn it into a speed head.
        fix = "train a new model" if self.model_metadata.has_head("throttle") else "fine-tune it (`start_from`)"
        raise CloningError(
            f"{self.name} has not learned how fast to go; give the speed as a number, "
            f"or {fix} on a recording that has speeds"
        )

    def check_output_range(self) -> None:
        """Add a note if a third-party model's outputs are far outside the steering range of -1 to 1."""
        if not self.model_metadata.is_empty:
            return
        predictions = self.probe_predictions
        if np.median(np.abs(predictions)) > _MAX_PLAUSIBLE_STEERING:
            step = "steering=degrees, if 90 is straight" if self.outputs_degrees else "a gain such as steering=x/25"
            self.add_note(
                f"{self.name} outputs {predictions.min():.3g} to {predictions.max():.3g} on a plain road, where "
                "steering is -1 to 1, so it will mostly be at full lock. Check its scaling, or add to "
                f"{self.options.format_preprocess_advice()} {step}."
            )

    def add_note(self, text: str) -> None:
        """Log `text` as a warning, and append it to `notes`."""
        logger.warning("%s", text)
        self.notes.append(text)

    def reload_with_spec(self, spec: str) -> "SteeringModel":
        """Load the model again with `spec`, which replaces the current SPEC but retains its origin."""
        model = SteeringModel(self._source, replace(self.options, preprocess=spec))
        previous_spec = self.network.preprocessing or PreprocessingSpec("", "")
        model.network.preprocessing = replace(previous_spec, text=spec, warning="")
        return model

    def pilot(self) -> "ModelPilot":
        """Create a pilot, which has separate recurrent state."""
        return ModelPilot(self.network, self.vehicle)

    def predict(self, frames: np.ndarray) -> np.ndarray:
        """Return the steering, not clipped, for a batch of independent frames."""
        return self.network.predict(np.atleast_1d(frames)).reshape(len(frames), -1)[:, 0]

    def saliency(self, frame: np.ndarray) -> np.ndarray:
        """Return a saliency map with the height and width of `frame`, and values from 0 to 1."""
        return self._inspector.compute_saliency(np.asarray(frame))

    def to_keras(self) -> "keras.Model":
        """Return the network, including its preprocessing, as a flat Keras model. This imports TensorFlow."""
        graph = self.network.graph
        with disable_onednn():
            from cloning.models.keras_conversion import build_keras_model

        return build_keras_model(graph)

    @cached_property
    def _inspector(self) -> ActivationInspector:
        return ActivationInspector(self.network)


class ModelPilot:
    """The `Pilot` for a network. It holds the recurrent state and the target speed of one vehicle."""

    def __init__(self, network: Network, vehicle: Vehicle) -> None:
        self._network = network
        self._vehicle = vehicle
        self._simulator_scale = vehicle.simulator_scale
        cornering_m_s2 = network.model_metadata.cornering_m_s2 or 0.0
        self._cornering_m_s2 = cornering_m_s2 if cornering_m_s2 > 0 else math.inf
        self._state: RecurrentState | None = None
        self.target_mph = 0.0 if network.chooses_speed else None
        self.rows_read = network.rows_read

    def steer(self, frame: np.ndarray, speed_mph: float) -> float:
        """Return the steering clipped to -1..1, or NaN if the network's output is not finite."""
        output = self._network.predict_step(np.asarray(frame)[None], self._state)
        steering = float(output.prediction.flat[0])
        if not math.isfinite(steering):
            self.reset()  # otherwise the NaN would persist in the recurrent state
            return math.nan
        self._state = output.state
        steering = min(max(steering, -1.0), 1.0)
        if output.speed_mph is not None:
            # Limit the lateral acceleration to that in the training data, whatever speed the network predicts.
            max_mph = compute_cornering_speed(self._cornering_m_s2, self._vehicle.steering_to_curvature(steering))
            self.target_mph = min(float(output.speed_mph.flat[0]), float(max_mph)) * self._simulator_scale
        return steering

    def reset(self) -> None:
        self._state = None


ModelSource = str | Path | SteeringModel | KerasModel


def load_steering_model(source: ModelSource, options: ModelLoadOptions) -> SteeringModel:
    """Load `source`, or return it if it is already a SteeringModel, in which case `options` must not be set."""
    if isinstance(source, SteeringModel):
        reject_unused_arguments(
            "the model is open already",
            preprocess=options.preprocess,
            layers=options.layers,
            frame_shape=options.frame_shape,
        )
        return source
    model = SteeringModel(source, options)
    model.check_output_range()
    return model


def _render_probe_frames(height: int, width: int) -> np.ndarray:
    """Return three frames of a plain road on grass, which leads left, ahead and right."""
    y, x = np.mgrid[: 1 : height * 1j, -1 : 1 : width * 1j]
    half_road_width = 3 * (y - _HORIZON_FRACTION)
    is_road = np.array([np.abs(x - direction * (1.2 - y)) < half_road_width for direction in (-0.4, 0, 0.4)])
    background = np.where(y[..., None] < _HORIZON_FRACTION, _SKY_COLOR, _GRASS_COLOR)
    return np.where(is_road[..., None], _ROAD_COLOR, background)
