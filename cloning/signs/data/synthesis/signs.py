"""Generates signs of GTSRB's classes ("known") and of other classes ("unknown").

Both use the same plates and rendering, so a network can distinguish them only by their symbols.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from cloning.signs.data.classes import ENDED_LABELS, MIRROR_LABELS, PLATE_KINDS, SPEED_LIMITS_KMH
from cloning.signs.data.dataset import group_by_label
from cloning.signs.data.images import CachedImages
from cloning.signs.data.synthesis.plates import PLATE_SIDE_PX, Plate, draw_blank_plate, erase_symbol, sample_color
from cloning.signs.data.synthesis.symbols import Symbol, extract_symbol, generate_unknown_symbol, render_text_symbol

_PHOTOS_PER_CLASS = 24
_STOP_LABEL = 14
_NO_ENTRY_LABEL = 17
_BLANK_LABELS = (12, 13, 15, 32)  # classes with no symbol
_DRAWABLE_LABELS = (*_BLANK_LABELS, *SPEED_LIMITS_KMH, 6, _STOP_LABEL, _NO_ENTRY_LABEL)  # these need no photograph
_REVERSIBLE_LABELS = (23, 25, 27, 28, 29, 31)  # other countries draw these symbols mirrored
_ONLY_SIDEWAYS_LABELS = (21, 35)  # these symbols are never rotated by 180 degrees
_UNKNOWN_SPEED_LIMITS_KMH = (5, 10, 10, 15, 25, 35, 40, 40, 45, 55, 65, 75, 90, 90, 110, 130, 130)
_UNKNOWN_ENDED_LIMITS_KMH = (20, 30, 40, 50, 60, 70, 100, 120)
# By plate kind: symbols from other plates that would resemble one of its known classes.
_CONFUSABLE_LABELS = {"blue": (11, 18, 19, 20), "warning": (33, 34, 35)}
# Transformations that turn a known class's symbol into one of an unknown class.
_ALTERATIONS = [
    *((label, "rotate") for label in (9, 10, 16, 21, 22, 23, 25, 27, 28, 29, 31, 35, 35)),
    *((label, "duplicate") for label in (16, 33, 38)),  # "left or right", "pass either side"
    *((label, "combine") for label in (16, 22, 29, 31, 35)),
    (24, "flip"),  # "road narrows on the left"
]
_UNKNOWN_PLATE_PROBABILITIES = {
    "ring": 0.3,
    "warning": 0.27,
    "blue": 0.17,
    "board": 0.11,
    "no-parking": 0.05,
    "diamond": 0.05,
    "end": 0.05,
}
_NUMBER_WIDTH_BY_DIGIT_COUNT = {1: 0.34, 2: 0.68, 3: 0.84}


def choose_item[Item](rng: np.random.Generator, items: Sequence[Item]) -> Item:
    """Return a uniformly random item. Unlike `rng.choice`, this does not convert `items` to an array."""
    return items[int(rng.integers(len(items)))]


class SignGenerator:
    """Generates signs from the sharpest of GTSRB's `images`. Without them, it uses only drawn plates and text."""

    def __init__(self, images: CachedImages | None = None) -> None:
        self._photos_by_label: dict[int, list[np.ndarray]] = {}
        self._symbols_by_label: dict[int, list[Symbol]] = {}
        self._blank_plates_by_kind: dict[str, list[Plate]] = {}
        if images:
            for indexes in group_by_label(images.signs.labels):
                self._add_class(images, indexes)

    def generate_known_sign(self, rng: np.random.Generator) -> tuple[Plate, int]:
        """Return a rendered or photographed sign of a random GTSRB class, and its label."""
        label = choose_item(rng, list(self._photos_by_label or _DRAWABLE_LABELS))
        if rng.random() < 0.75 or not self._photos_by_label:
            plate = self._render_known_sign(rng, label)
            if plate:
                return plate, label
        photo = choose_item(rng, self._photos_by_label[label])
        return Plate(PLATE_KINDS[label], photo, np.empty(0), ()), label

    def generate_unknown_sign(self, rng: np.random.Generator) -> Plate:
        """Return a sign that belongs to no GTSRB class."""
        kind = str(rng.choice(list(_UNKNOWN_PLATE_PROBABILITIES), p=list(_UNKNOWN_PLATE_PROBABILITIES.values())))
        plate = self._sample_blank_plate(rng, kind)
        if kind == "no-parking":
            plate = plate.draw_diagonals(plate.ink_color, (0,), 9, rising=False)
            return plate.draw_diagonals(plate.ink_color, (0,), 9, rising=True) if rng.random() < 0.5 else plate
        if kind == "end":
            symbol = _render_speed_limit(rng, choose_item(rng, _UNKNOWN_ENDED_LIMITS_KMH))
            return _draw_end_stripes(rng, plate.draw_symbol(rng, symbol))
        if kind == "ring" and rng.random() < 0.35:  # a prohibition: any symbol, struck through in the ring's color
            symbol = self._sample_other_symbol(rng) or generate_unknown_symbol(rng)
            plate = plate.draw_symbol(rng, symbol.fit_to_face(rng, triangular=False))
            ring_color = plate.image[PLATE_SIDE_PX // 2, PLATE_SIDE_PX // 7].tolist()
            return plate.draw_diagonals(ring_color, (0,), 7, rising=rng.random() < 0.3)
        return plate.draw_symbol(rng, self._sample_unknown_symbol(rng, kind))

    def _add_class(self, images: CachedImages, indexes: np.ndarray) -> None:
        """Store the sharpest photographs of the class at `indexes`, and the symbols and blank plates in them."""
        label = int(images.signs.labels[indexes[0]])
        photos = [_normalize_photo(images.read_original(index)) for index in _select_sharpest_images(images, indexes)]
        self._photos_by_label[label] = photos
        kind = PLATE_KINDS[label]
        if kind not in ("ring", "warning", "blue") or label in _BLANK_LABELS:
            return
        for photo in photos:
            extraction = extract_symbol(photo, kind)
            if extraction:
                symbol, face_mask = extraction
                self._symbols_by_label.setdefault(label, []).append(symbol)
                self._blank_plates_by_kind.setdefault(kind, []).append(erase_symbol(kind, photo, face_mask))

    def _render_known_sign(self, rng: np.random.Generator, label: int) -> Plate | None:
        """Return a sign of class `label`, or None if no symbol is available for it."""
        plate = self._sample_blank_plate(rng, PLATE_KINDS[label])
        if label not in _BLANK_LABELS:
            symbol = self._sample_known_symbol(rng, ENDED_LABELS.get(label, label))
            if symbol is None:
                return None
            if label in ENDED_LABELS:  # monochrome, and smaller
                width, height = symbol.size
                symbol = Symbol(symbol.opacity[..., [1, 1, 1]], size=(width * 0.85, height * 0.85))
            plate = plate.draw_symbol(rng, symbol)
        return _draw_end_stripes(rng, plate) if label in ENDED_LABELS else plate

    def _sample_known_symbol(self, rng: np.random.Generator, label: int) -> Symbol | None:
        if label == _STOP_LABEL:
            opacity = render_text_symbol(rng, "STOP").opacity
            return Symbol(opacity, size=(rng.uniform(0.8, 0.92), rng.uniform(0.33, 0.43)))
        if label == _NO_ENTRY_LABEL:
            return Symbol(np.ones((4, 4, 3), np.float32), size=(rng.uniform(0.7, 0.92), rng.uniform(0.14, 0.26)))
        if label in SPEED_LIMITS_KMH and (rng.random() < 0.5 or not self._photos_by_label):
            return _render_speed_limit(rng, SPEED_LIMITS_KMH[label])
        flip = (label in MIRROR_LABELS and rng.random() < 0.5) or (label in _REVERSIBLE_LABELS and rng.random() < 0.2)
        symbols = self._symbols_by_label.get(MIRROR_LABELS.get(label, label) if flip else label)
        if not symbols:
            return None
        symbol = choose_item(rng, symbols)
        return symbol.flip_horizontally() if flip else symbol

    def _sample_unknown_symbol(self, rng: np.random.Generator, kind: str) -> Symbol:
        """Return a symbol that no GTSRB class has on a plate of this `kind`."""
        selector = rng.random()
        if kind == "ring" and selector < 0.35:
            return _render_speed_limit(rng, choose_item(rng, _UNKNOWN_SPEED_LIMITS_KMH))
        symbol = None
        if selector > 0.75:
            symbol = self._sample_other_symbol(rng, kind)
        elif selector < 0.42:
            symbol = self._sample_altered_symbol(rng, kind)
        symbol = symbol or generate_unknown_symbol(rng)
        return symbol.fit_to_face(rng, triangular=kind in ("warning", "diamond"))

    def _sample_altered_symbol(self, rng: np.random.Generator, kind: str) -> Symbol | None:
        """Return a hard negative: a symbol of this plate `kind`, transformed so that its meaning changes."""
        candidates = [
            (label, alteration)
            for label, alteration in _ALTERATIONS
            if PLATE_KINDS[label] == kind and label in self._symbols_by_label
        ]
        if not candidates:
            return None
        label, alteration = choose_item(rng, candidates)
        symbol = choose_item(rng, self._symbols_by_label[label])
        if alteration == "rotate":
            turn_counts = (1, 3) if label in _ONLY_SIDEWAYS_LABELS else (1, 2, 3)
            return symbol.rotate_quarter_turns(choose_item(rng, turn_counts))
        if alteration == "flip":
            return symbol.flip_horizontally()
        return symbol.prepend_mirror_image(self._sample_other_symbol(rng) if alteration == "combine" else None)

    def _sample_other_symbol(self, rng: np.random.Generator, excluded_kind: str = "") -> Symbol | None:
        """Return an extracted symbol from a plate other than `excluded_kind`, such as a bicycle for a red ring."""
        confusable_labels = _CONFUSABLE_LABELS.get(excluded_kind, ())
        labels = [
            label
            for label in self._symbols_by_label
            if PLATE_KINDS[label] != excluded_kind and label not in confusable_labels
        ]
        return choose_item(rng, self._symbols_by_label[choose_item(rng, labels)]) if labels else None

    def _sample_blank_plate(self, rng: np.random.Generator, kind: str) -> Plate:
        photographed_plates = self._blank_plates_by_kind.get(kind)
        if photographed_plates and rng.random() < 0.4:
            return choose_item(rng, photographed_plates)
        return draw_blank_plate(rng, kind)


def _render_speed_limit(rng: np.random.Generator, speed_kmh: int) -> Symbol:
    text = str(speed_kmh)
    opacity = render_text_symbol(rng, text).opacity
    return Symbol(opacity, size=(_NUMBER_WIDTH_BY_DIGIT_COUNT[len(text)], rng.uniform(0.46, 0.58)))


def _draw_end_stripes(rng: np.random.Generator, plate: Plate) -> Plate:
    """Return `plate` with the five diagonal stripes of an "end of" sign."""
    spacing = rng.uniform(0.045, 0.065)
    offsets = tuple(spacing * step for step in range(-2, 3))
    return plate.draw_diagonals(sample_color(rng, "black"), offsets, int(rng.integers(1, 3)), rising=True)


def _select_sharpest_images(images: CachedImages, indexes: np.ndarray) -> list[int]:
    """Return the sharpest of one class's `indexes`, with at most three from each track."""
    margin = images.side // 4

    def compute_sharpness(index: int) -> float:
        central_region = images[index][margin:-margin, margin:-margin, 1]
        return float(cv2.Laplacian(central_region, cv2.CV_32F).std() / np.sqrt(central_region.std() + 5))

    candidates = []
    for track in group_by_label(images.signs.tracks[indexes])[: 4 * _PHOTOS_PER_CLASS]:
        closest_frames = indexes[track[-8:]]
        candidates += sorted(closest_frames, key=compute_sharpness)[-3:]
    return sorted(candidates, key=compute_sharpness)[-_PHOTOS_PER_CLASS:]


def _normalize_photo(image: np.ndarray) -> np.ndarray:
    """Resize `image` to the plate size, and stretch its contrast to the range of its central region."""
    resized = cv2.resize(image, (PLATE_SIDE_PX, PLATE_SIDE_PX), interpolation=cv2.INTER_CUBIC)
    margin = PLATE_SIDE_PX // 4
    black_level, white_level = np.percentile(resized[margin:-margin, margin:-margin], [1, 98])
    black_level = min(black_level, white_level / 3) * 0.8
    gain = 235 / (white_level - black_level + 1)
    return cv2.addWeighted(resized, gain, resized, 0, -black_level * gain)
