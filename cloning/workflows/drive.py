"""Serves a model to Udacity's simulator or to the Donkey simulator."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from cloning.arguments import (
    Auto,
    NonNegativeFloat,
    Port,
    drop_none_values,
    reject_unused_arguments,
    validate_arguments,
)
from cloning.bridge.donkey import DonkeyConfig
from cloning.bridge.server import Bridge
from cloning.driving.camera import UNITY_RIG, CameraRig
from cloning.driving.wire import DEFAULT_HOST, DEFAULT_PORT
from cloning.errors import CloningError
from cloning.files.paths import SHIPPED_MODEL_NAMES, get_shipped_model_path
from cloning.models.steering_model import ModelSource, SteeringModel
from cloning.steering.pilot import open_model

logger = logging.getLogger(__name__)


@validate_arguments
def drive(
    model: ModelSource = SHIPPED_MODEL_NAMES["steering"],
    image_folder: str | Path | None = None,
    *,
    speed_mph: NonNegativeFloat | Auto = 15,
    sim: Literal["udacity", "donkey"] = "udacity",
    scene: str | None = None,
    sim_address: str | None = None,
    host: str = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
    server: str = "threading",
    wait: bool = True,
    preprocess: str | None = None,
    layers: Mapping[str, str] | None = None,
    frame_shape: tuple[int, int] | None = None,
) -> Bridge:
    """Serve `model` until Ctrl-C or, with `wait=False`, in the background until the returned `Bridge` is closed."""
    if sim != "donkey":
        reject_unused_arguments("it requires `sim='donkey'`", scene=scene, sim_address=sim_address)
    fallback_path = _find_fallback_model(model)
    steering_model = open_model(fallback_path or model, preprocess, layers, frame_shape)
    steering_model.check_speed(speed_mph)
    _check_steering_unit(steering_model)
    warmup_frame = np.zeros((*steering_model.frame_shape, 3), np.uint8)
    steering_model.pilot().steer(warmup_frame, 0.0)  # the first inference is slow

    donkey_config = None
    if sim == "donkey":
        donkey_config = DonkeyConfig(
            scene=scene,
            frame_shape=steering_model.frame_shape,
            rig=_choose_donkey_rig(steering_model),
            **drop_none_values(address=sim_address),
        )
    bridge = Bridge(
        steering_model.pilot,
        host,
        port,
        speed_mph=speed_mph,
        image_folder=image_folder,
        server=server,
        saliency=None if steering_model.network.is_export else steering_model.saliency,
        name="the shipped model" if fallback_path else os.path.basename(steering_model.name),
        donkey=donkey_config,
        vehicle=steering_model.simulated_vehicle.with_autonomous_pitch(),
    )
    if wait:
        with bridge:
            bridge.wait()
    return bridge


def _find_fallback_model(model: ModelSource) -> Path | None:
    """Return the shipped model's path if `model` is the default file name and no such file exists."""
    default_name = SHIPPED_MODEL_NAMES["steering"]
    shipped_path = get_shipped_model_path("steering")
    if model != default_name or os.path.lexists(default_name) or not shipped_path.exists():
        return None
    logger.info("%s is not in the current directory; using the shipped model: %s", default_name, shipped_path)
    return shipped_path


def _check_steering_unit(model: SteeringModel) -> None:
    """Raise `CloningError` if `model` appears to output degrees, unless its own drive script sent them unscaled."""
    preprocessing = model.network.preprocessing
    if model.outputs_degrees and not (preprocessing and preprocessing.is_from_script):
        raise CloningError(
            f"{model.name} appears to output degrees, so the car would drive in circles; "
            "add steering=degrees to `preprocess`"
        )


def _choose_donkey_rig(model: SteeringModel) -> CameraRig | None:
    """Return the camera to request from the Donkey simulator, or None for its default camera."""
    # A third-party model with Unity's frame size was most likely trained in Unity.
    if model.model_metadata.vehicle is None and model.frame_shape == UNITY_RIG.frame_shape:
        return UNITY_RIG
    return None if model.vehicle.profile.uses_default_donkey_camera else model.vehicle.rig
