"""Measures how a saved model's outputs vary over frames, so that a collapsed model can be reported."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from cloning.errors import CloningError
from cloning.files.images import read_rgb
from cloning.recordings.recording import Recording

_MAX_FRAME_COUNT = 64
_SHIFT_FRACTION = 0.1  # of the frame's width
_CONSTANT_RANGE = 0.002  # of the steering, where 1 is full lock
_COLLAPSED_RANGE = 0.05


def sample_probe_frames(recordings: Sequence[Recording]) -> np.ndarray:
    """Return center frames, evenly spaced over the rows of `recordings` in which the car moves."""
    paths = [
        path for recording in recordings for path in np.array(recording.images["center"])[recording.get_moving_mask()]
    ]
    if not paths:
        paths = [path for recording in recordings for path in recording.images["center"]]
    frames = []
    for index in np.unique(np.linspace(0, len(paths) - 1, _MAX_FRAME_COUNT).astype(int)):
        with suppress(CloningError):  # the sampler has reported undecodable images
            frames.append(read_rgb(str(paths[index])))
    return np.stack(frames)


def add_shifted_frames(frames: np.ndarray) -> np.ndarray:
    """Append copies shifted to each side, on which a working model must steer differently even on a straight road."""
    width = frames.shape[2]
    shift = round(_SHIFT_FRACTION * width)
    return np.concatenate([frames.take(np.arange(width) + offset, 2, mode="clip") for offset in (0, -shift, shift)])


def describe_collapse(steering: np.ndarray) -> str | None:
    """Return a sentence if `steering`, predicted for `add_shifted_frames`, is constant or nearly so."""
    steering = np.clip(steering, -1, 1)
    min_steering = float(steering.min())
    max_steering = float(steering.max())
    inputs = f"all {len(steering)} frames tested, including ones shifted left and right"
    if max_steering - min_steering < _CONSTANT_RANGE:
        return f"Its output is constant, so it cannot drive: it steers {min_steering:.3f} on {inputs}."
    if max_steering - min_steering < _COLLAPSED_RANGE:
        output_range = f"{min_steering:.3f} to {max_steering:.3f}"
        return f"Its output is nearly constant, so it cannot drive: it steers {output_range} on {inputs}."
    return None


def describe_head(kind: str, outputs: np.ndarray, base_outputs: np.ndarray | None) -> str:
    """Describe the range of a speed or throttle head's `outputs`, and their mean distance from any `base_outputs`."""
    is_speed = kind == "speed"
    precision = 1 if is_speed else 2
    unit = " mph" if is_speed else ""
    usage = ", for `speed_mph='auto'`," if is_speed else ""
    min_text = f"{outputs.min():.{precision}f}"
    max_text = f"{outputs.max():.{precision}f}"
    values = f"a constant {min_text}" if min_text == max_text else f"{min_text} to {max_text}"
    text = f"On {len(outputs)} of the recorded frames, its {kind} output{usage} is {values}{unit}"
    if base_outputs is None:
        return f"{text}."
    difference = np.abs(outputs - base_outputs).mean()
    return f"{text}, and differs from the base model's by {difference:.{precision + 1}f}{unit} on average."
