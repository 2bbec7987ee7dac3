"""Color checks: whether a cropped sign contains red, and whether a data set is stored in BGR order."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cloning.errors import CloningError
from cloning.signs.data.classes import GTSRB_NAMES, PLATE_KINDS, find_class_indexes
from cloning.signs.data.dataset import SignDataset, SignSplit
from cloning.signs.data.images import resize_square

logger = logging.getLogger(__name__)

_MAX_SAMPLE_COUNT = 48
_MIN_SAMPLE_COUNT = 6
_MIN_BGR_VOTE_FRACTION = 0.8
# Low enough for a dim or faded red ring.
_MIN_RED_TO_GREEN_RATIO = 1.1
_MIN_RED_PIXEL_FRACTION = 0.08


def has_red(crop: np.ndarray) -> bool:
    """Return whether enough pixels of a cropped sign are more red than green."""
    red, green, _ = resize_square(crop, 32)[4:-4, 4:-4].reshape(-1, 3).T + 10.0
    return bool(np.mean(red > _MIN_RED_TO_GREEN_RATIO * green) > _MIN_RED_PIXEL_FRACTION)


def correct_channel_order(dataset: SignDataset) -> SignDataset:
    """Set `is_bgr` on each split that is stored in OpenCV's channel order, as one widespread copy of GTSRB is.

    Each split is tested separately. One with too few images gets the training split's order.
    """
    gtsrb_labels = find_class_indexes(GTSRB_NAMES, dataset.names)
    plate_kinds = np.array([PLATE_KINDS.get(label, "") for label in gtsrb_labels.tolist()])
    is_bgr_by_split = {
        name: _detect_bgr(split, plate_kinds[split.labels]) for name, split in dataset.splits.items() if len(split)
    }
    default = is_bgr_by_split.get("train")
    bgr_splits = [name for name, is_bgr in is_bgr_by_split.items() if is_bgr or (is_bgr is None and default)]
    if bgr_splits:
        logger.warning(
            "The %s images of %s have red and blue swapped (red signs are blue), so they are swapped back as they are "
            "read. The files are not changed.",
            " and ".join(bgr_splits),
            dataset.source,
        )
    return dataset.map_splits(lambda name, split: replace(split, is_bgr=name in bgr_splits))


def _detect_bgr(split: SignSplit, plate_kinds: np.ndarray) -> bool | None:
    """Return whether `split` is in BGR order, or None if too few of its images show a sign of known color."""
    colored_indexes = np.flatnonzero(~np.isin(plate_kinds, ("", "end")))
    votes = []
    for index in np.random.default_rng(0).permutation(colored_indexes)[:_MAX_SAMPLE_COUNT]:
        with suppress(CloningError):
            redness = _compute_redness(split.read_image(index))
            votes.append(redness > 0 if plate_kinds[index] == "blue" else redness < 0)
    if len(votes) < _MIN_SAMPLE_COUNT:
        return None
    return sum(votes) >= _MIN_BGR_VOTE_FRACTION * len(votes)


def _compute_redness(image: np.ndarray) -> float:
    """Return a positive value for a red sign and a negative one for a blue sign.

    The sign's white pixels are the reference, so the result does not depend on the illuminant.
    """
    central_pixels = resize_square(image, 32)[7:25, 7:25].reshape(-1, 3).astype(float)
    red, green, blue = central_pixels.T + 8
    log_ratio = np.log(red / blue)
    white_log_ratio = np.median(log_ratio[green >= np.percentile(green, 85)])
    return float(np.mean((log_ratio - white_log_ratio) ** 3))
