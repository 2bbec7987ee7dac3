"""Uses a recording to detect whether a third-party model was trained with red and blue swapped."""

from functools import lru_cache

import numpy as np

from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.models.preprocessing import PRESET_SPECS, PreprocessingSpec, parse_spec_steps
from cloning.models.preprocessing_search import SpecTrial, is_significantly_better
from cloning.models.steering_model import SteeringModel
from cloning.recordings.recording import Recording

_MIN_ROW_COUNT = 100
_MIN_FRAME_COUNT = 30
_MAX_FRAME_COUNT = 300
_MAX_SAMPLE_BYTES = 2**28
_SMOOTHING_ROWS = 5  # keyboard steering comes in bursts
# Swapping red and blue converts each kind of YUV into the other.
_SWAPPED_YUV_STEPS = {"colour=yuv": "colour=old-yuv", "colour=old-yuv": "colour=yuv"}
# Thresholds on the swapped frames' correlation with the driver's steering, and on its gain over the unswapped frames'.
_MIN_CORRELATION = 0.3
_MIN_YUV_GAIN = 0.05
_MIN_BGR_GAIN = 0.15


def detect_channel_order(model: SteeringModel, recording: Recording) -> SteeringModel:
    """Return `model`, reloaded with the other kind of YUV if that follows the steering in `recording` better.

    Only a YUV that came from a drive script or a preset is replaced. Any other color step was stated by the model's
    author or by the user, so the model only gets a note.
    """
    steps = parse_spec_steps(model.preprocess or "none")
    preprocessing = model.network.preprocessing
    is_third_party_file = model.model_metadata.is_empty and model.network.source_files
    if not is_third_party_file or model.frame_shape != recording.frame_shape:
        return model
    try:
        frames, steering = sample_labeled_frames(recording)
    except CloningError:
        return model
    if preprocessing:  # this test resolves the ambiguity that its warning is about
        model.notes = [note for note in model.notes if note != preprocessing.warning]

    is_yuv = any(step in _SWAPPED_YUV_STEPS for step in steps)
    original = SpecTrial.from_predictions("", model.predict(frames), steering)
    swapped = SpecTrial.from_predictions("", model.predict(frames[..., ::-1]), steering)
    if swapped.correlation - original.correlation < (_MIN_YUV_GAIN if is_yuv else _MIN_BGR_GAIN):
        return model
    if swapped.correlation < _MIN_CORRELATION or not is_significantly_better(swapped, original, steering):
        return model

    correlations = f"{swapped.correlation:.2f} against {original.correlation:.2f}"
    evidence = f"its correlation with the human in {recording.source} is {correlations}"
    swapped_steps = [_SWAPPED_YUV_STEPS.get(step, step) for step in steps] if is_yuv else ["colour=bgr", *steps]
    spec = ",".join(step for step in swapped_steps if step != "none")
    if is_yuv and preprocessing and _is_yuv_ambiguous(preprocessing):
        reloaded = model.reload_with_spec(spec)
        reloaded.add_note(f"{model.name} is given {spec}, the other kind of YUV ({evidence}).")
        return reloaded
    color_space = "the other kind of YUV" if is_yuv else "BGR, as cv2.imread gives it"
    advice = model.options.format_preprocess_advice(spec)
    model.add_note(f"{model.name} steers far better with {color_space} ({evidence}). To use that, give {advice}")
    return model


@lru_cache(maxsize=1)
def sample_labeled_frames(recording: Recording) -> tuple[np.ndarray, np.ndarray]:
    """Return frames from throughout `recording`, and their smoothed steering.

    Curves are oversampled, because on a straight any preprocessing gives the right steering.
    """
    if len(recording) < _MIN_ROW_COUNT:
        raise CloningError(
            f"{recording.source} has {len(recording)} rows; comparing preprocessing needs {_MIN_ROW_COUNT} or more"
        )
    if np.ptp(recording.steering) < 0.01:
        raise CloningError(f"the steering in {recording.source} never changes; use a recording with curves")
    steering = np.convolve(recording.steering, np.ones(_SMOOTHING_ROWS) / _SMOOTHING_ROWS, "same")
    cumulative_weights = np.cumsum(np.minimum(np.abs(steering), 0.3) + 0.02)
    frame_bytes = 3 * int(np.prod(recording.frame_shape))
    frame_count = min(_MAX_FRAME_COUNT, max(_MAX_SAMPLE_BYTES // frame_bytes, _MIN_FRAME_COUNT))
    rows = np.unique(np.searchsorted(cumulative_weights, np.linspace(0, cumulative_weights[-1], frame_count)))
    frames = {row: read_rgb(recording.images["center"][row]) for row in rows}
    valid_rows = [row for row, frame in frames.items() if frame.shape[:2] == recording.frame_shape]
    return np.stack([frames[row] for row in valid_rows]), steering[valid_rows]


def _is_yuv_ambiguous(preprocessing: PreprocessingSpec) -> bool:
    """Return whether the YUV step came from a script or a preset, neither of which shows the training channel order."""
    return preprocessing.is_from_script or any(step in PRESET_SPECS for step in preprocessing.text.lower().split(","))
