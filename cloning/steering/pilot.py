"""`open_model`, the public way to load a steering model."""

from collections.abc import Mapping
from pathlib import Path

from cloning.arguments import validate_arguments
from cloning.models.options import ModelLoadOptions
from cloning.models.steering_model import ModelSource, SteeringModel, load_steering_model


@validate_arguments
def open_model(
    path: ModelSource,
    preprocess: str | None = None,
    layers: Mapping[str, str] | None = None,
    frame_shape: tuple[int, int] | None = None,
    *,
    repository: str | Path | None = None,
) -> SteeringModel:
    """Load a Keras 1, 2 or 3 file or an export without TensorFlow, or take a snapshot of a Keras model in memory.

    For a third-party model, `preprocess` is a SPEC of the steps outside the network, `layers` maps the name of each
    layer that cannot be imported to a SPEC, and `frame_shape` is the camera's height and width, if they differ from
    the simulator's. Without `preprocess`, the steps are read from files near the model, within `repository`.
    """
    repository_path = Path(repository) if repository else None
    options = ModelLoadOptions(
        preprocess=preprocess, layers=layers, frame_shape=frame_shape, repository=repository_path
    )
    return load_steering_model(path, options)
