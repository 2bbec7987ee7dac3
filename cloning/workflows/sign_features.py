"""The `signs features` command."""

from pathlib import Path

import numpy as np

from cloning.arguments import KerasModel, validate_arguments
from cloning.files.images import load_rgb
from cloning.signs.prediction import SignReader
from cloning.workflows.models import FeatureMapResult, render_feature_maps


@validate_arguments
def render_sign_features(
    image: str | Path | np.ndarray,
    model: str | Path | KerasModel | None = None,
    out: str | Path | None = None,
    *,
    finder: str | Path | None = None,
    layer: str | int | None = None,
) -> FeatureMapResult:
    """Crop the most prominent sign in `image`, and write the feature maps of the convolution `layer` to `out`."""
    reader = SignReader(model, finder)
    crop = reader.crop_prominent_sign(load_rgb(image))
    return render_feature_maps(reader.classifier.network, crop, image, out, layer)
