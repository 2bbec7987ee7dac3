"""The options for loading a steering model, packed once by each public function."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cloning.models.errors import OptionAdvice

# Every message about a model that is being loaded goes to this one logger, so that one filter sees them all.
MODEL_LOGGER_NAME = "cloning.models"


@dataclass(frozen=True, kw_only=True)
class ModelLoadOptions:
    """How to adapt a third-party model to raw camera frames. See `open_model` for the public keywords."""

    preprocess: str | None = None  # the SPEC of the steps outside the network
    layers: Mapping[str, str] | None = None  # a SPEC for each layer that cannot be imported, by layer name
    frame_shape: tuple[int, int] | None = None  # the camera's height and width
    repository: Path | None = None  # the directory that bounds the search for a drive script
    submission_name: str | None = None  # set for one of many models, so that advice names `preprocess_for`

    def format_preprocess_advice(self, spec: str | None = None) -> str:
        """Return the option that sets this model's SPEC, in backticks, for a warning or a note."""
        return OptionAdvice("preprocess", spec).format(self.submission_name)
