"""Runs a trained sign classifier, without TensorFlow."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cloning.arguments import KerasModel
from cloning.augment.geometry import warp_image
from cloning.errors import CloningError
from cloning.files.paths import get_shipped_model_path
from cloning.models.loading import get_model_name, load_network
from cloning.models.runtime import Network
from cloning.signs.classifier.calibration import append_calibrated_softmax
from cloning.signs.data.classes import GTSRB_NAMES

# Below this probability the prediction is "unsure". It rejects far more signs of unseen classes than 0.5 does, and
# loses almost no correct predictions on validation tracks.
MIN_CONFIDENCE = 0.8
HIGH_CONFIDENCE = 0.9  # a crop with a lower probability gets test-time augmentation


class _TestTimeView(NamedTuple):
    zoom: float
    angle_deg: float = 0
    x_shift: float = 0  # as a fraction of the input size
    y_shift: float = 0

    def compute_matrix(self, size: int) -> np.ndarray:
        """Return the 2x3 affine matrix of this view for an image of `size` x `size` pixels."""
        center = (size - 1) / 2
        translation = np.array([[0, 0, self.x_shift], [0, 0, self.y_shift]]) * size
        return cv2.getRotationMatrix2D((center, center), self.angle_deg, self.zoom) + translation


# Every view zooms in, because the hard crops are mostly the small ones, which have the widest border.
_TEST_TIME_VIEWS = [
    *(_TestTimeView(zoom) for zoom in (1.2, 1.3)),
    *(_TestTimeView(1.12, angle_deg) for angle_deg in (-6, 6)),
    *(_TestTimeView(1.12, 0, x_sign / 32, y_sign / 32) for x_sign in (-1, 1) for y_sign in (-1, 1)),
]


class SignClassifier:
    """Classifies signs that are cropped as in GTSRB. `model` defaults to the shipped classifier. Thread-safe."""

    def __init__(self, model: str | Path | KerasModel | None = None, names: Sequence[str] = GTSRB_NAMES) -> None:
        """Load `model`. `names` are the class names of a Keras model in memory; a file stores its own."""
        # The shipped model is not called "signs.h5" in messages, because the user may have a file of that name.
        self.name = "the shipped model" if model is None else get_model_name(model)
        self.network = load_network(get_shipped_model_path("signs") if model is None else model, "signs")
        if isinstance(model, KerasModel):
            self.network = Network.from_graph(append_calibrated_softmax(self.network.graph))
            self.class_names = tuple(names)
        else:
            self.class_names = tuple(self.network.model_metadata.class_names or ())
        self._check_output_shape()
        self.input_size = self._get_input_size()
        self.has_other_class = self.network.output_shape != (len(self.class_names),)
        self.uses_detector_crops = bool(self.network.model_metadata.trained_on_detector_crops)

    def predict_probabilities(self, images: np.ndarray) -> np.ndarray:
        """Return a row of class probabilities for each of `images`, which are RGB squares of `input_size`.

        One minus the sum of a row is the probability of none of the classes.
        """
        probabilities = self.network.predict(images)[:, : len(self.class_names)]
        if not np.isfinite(probabilities).all():
            raise CloningError(f"{self.name} is damaged: its outputs are not finite numbers")
        return probabilities

    def refine_probabilities(self, images: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return `probabilities`, with each row below `HIGH_CONFIDENCE` averaged over augmented views of its image."""
        refined = probabilities.copy()
        size = self.input_size
        matrices = [view.compute_matrix(size) for view in _TEST_TIME_VIEWS]
        for index in np.flatnonzero(probabilities.max(axis=1) < HIGH_CONFIDENCE):
            views = np.stack([warp_image(images[index], matrix, (size, size)) for matrix in matrices])
            refined[index] = np.vstack([probabilities[index], self.predict_probabilities(views)]).mean(axis=0)
        return refined

    def _check_output_shape(self) -> None:
        """Raise unless the network has an output for each class, optionally followed by "none of these" outputs."""
        metadata = self.network.model_metadata
        class_count = len(self.class_names)
        other_count = 1 if metadata.other_output_count is None else metadata.other_output_count
        has_matching_output = self.network.output_shape in ((class_count,), (class_count + other_count,))
        if not class_count or metadata.is_malformed("other_outputs") or not has_matching_output:
            raise CloningError(f"{self.name}: its class names are missing, or do not match its outputs")

    def _get_input_size(self) -> int:
        """Return the side of the input in pixels. Raise unless the input is a square RGB image of a fixed size."""
        shape = self.network.input_shape
        if not shape[0] or shape != (shape[0], shape[0], 3):
            raise CloningError(f"{self.name}: a sign classifier must take square RGB images of one size")
        return shape[0]
