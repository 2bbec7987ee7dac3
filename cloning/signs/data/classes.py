"""Class names, GTSRB's 43 classes, and the catalog that describes the classes of a data set or a model."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

GTSRB_NAMES = (
    "Speed limit (20km/h)",
    "Speed limit (30km/h)",
    "Speed limit (50km/h)",
    "Speed limit (60km/h)",
    "Speed limit (70km/h)",
    "Speed limit (80km/h)",
    "End of speed limit (80km/h)",
    "Speed limit (100km/h)",
    "Speed limit (120km/h)",
    "No passing",
    "No passing for vehicles over 3.5 metric tons",
    "Right-of-way at the next intersection",
    "Priority road",
    "Yield",
    "Stop",
    "No vehicles",
    "Vehicles over 3.5 metric tons prohibited",
    "No entry",
    "General caution",
    "Dangerous curve to the left",
    "Dangerous curve to the right",
    "Double curve",
    "Bumpy road",
    "Slippery road",
    "Road narrows on the right",
    "Road work",
    "Traffic signals",
    "Pedestrians",
    "Children crossing",
    "Bicycles crossing",
    "Beware of ice/snow",
    "Wild animals crossing",
    "End of all speed and passing limits",
    "Turn right ahead",
    "Turn left ahead",
    "Ahead only",
    "Go straight or right",
    "Go straight or left",
    "Keep right",
    "Keep left",
    "Roundabout mandatory",
    "End of no passing",
    "End of no passing by vehicles over 3.5 metric tons",
)
GTSRB_NAME_BY_NUMBER = dict(enumerate(GTSRB_NAMES))

FRAMES_PER_TRACK = 30
MAX_CLASSES = 1_000  # in any data set
# GTSRB pads each side of a sign by 1/10 of the sign's size, which is 1/12 of the image's.
BORDER_FRACTION = 1 / 12

_SYMMETRIC_LABELS = (11, 12, 13, 15, 17, 18, 22, 26, 30, 35)
_MIRROR_PAIRS = ((19, 20), (33, 34), (36, 37), (38, 39))
# The label of each class after a horizontal flip. Other classes must not be flipped: a mirrored "30" is not a sign.
MIRROR_LABELS = (
    {label: label for label in _SYMMETRIC_LABELS}
    | dict(_MIRROR_PAIRS)
    | {second: first for first, second in _MIRROR_PAIRS}
)

SPEED_LIMITS_KMH = {0: 20, 1: 30, 2: 50, 3: 60, 4: 70, 5: 80, 7: 100, 8: 120}
# For each "end of" class, the class whose symbol it shows in gray and struck through.
ENDED_LABELS = {6: 5, 32: 15, 41: 9, 42: 10}

_LABELS_BY_PLATE_KIND = {
    "ring": (*SPEED_LIMITS_KMH, 9, 10, 15, 16),
    "warning": (11, *range(18, 32)),
    "blue": tuple(range(33, 41)),
    "end": tuple(ENDED_LABELS),
    "priority": (12,),
    "yield": (13,),
    "stop": (14,),
    "no-entry": (17,),
}
PLATE_KINDS = {label: kind for kind, labels in _LABELS_BY_PLATE_KIND.items() for label in labels}
RED_LABELS = frozenset(label for label, kind in PLATE_KINDS.items() if kind not in ("blue", "end", "priority"))


@dataclass(frozen=True, eq=False)
class ClassCatalog:
    """The classes of a data set or a model, and what is known about them. The defaults describe custom classes."""

    names: tuple[str, ...]
    mirror_labels: Mapping[int, int] = field(default_factory=dict)  # label of the flipped image, if it may be flipped
    red_labels: frozenset[int] = frozenset()  # classes whose signs always contain red
    is_synthesizable: bool = False  # `synthesis` can render these classes, and signs that are none of them
    is_detectable: bool = False  # the shipped detector was trained on every class's plate
    has_standard_crops: bool = False  # images are cropped with GTSRB's border, so they need no detector
    has_fixed_classes: bool = False  # a model outputs every class, even one with no training image
    has_official_test_split: bool = False  # scores are comparable only on that split


GTSRB_CATALOG = ClassCatalog(
    GTSRB_NAMES,
    mirror_labels=MIRROR_LABELS,
    red_labels=RED_LABELS,
    is_synthesizable=True,
    is_detectable=True,
    has_standard_crops=True,
    has_fixed_classes=True,
    has_official_test_split=True,
)


def get_class_catalog(names: Sequence[str]) -> ClassCatalog:
    """Return GTSRB's catalog if `names` are exactly its classes in order, and otherwise one of custom classes."""
    return GTSRB_CATALOG if tuple(names) == GTSRB_NAMES else ClassCatalog(tuple(names))


def normalize_class_name(name: str) -> str:
    """Return one key for names that differ only in letter case, word separators, Unicode form or leading zeros."""
    if name.isdecimal():
        return name.lstrip("0") or "0"
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def sort_class_names(names: Iterable[str]) -> tuple[str, ...]:
    """Sort non-numeric names first, then numeric names by value."""
    return tuple(sorted(names, key=lambda name: (int(name) if name.isdecimal() else -1, name)))


def find_class_indexes(known_names: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Return the index in `known_names` of each name, or -1. A numeric name is never interpreted as an index."""
    index_by_name = {name: index for index, name in enumerate(known_names)}
    index_by_key = {normalize_class_name(name): index for index, name in enumerate(known_names)}
    return np.array([index_by_name.get(name, index_by_key.get(normalize_class_name(name), -1)) for name in names], int)


def contains_all_classes(known_names: Sequence[str], names: Sequence[str]) -> bool:
    """Return whether every name in `names` matches one in `known_names`."""
    return bool((find_class_indexes(known_names, names) >= 0).all())


def parse_class_numbers(names: Sequence[str], class_count: int) -> dict[int, int]:
    """Map the label of each class whose name is a number below `class_count` to that number."""
    return {label: int(name) for label, name in enumerate(names) if name.isdecimal() and int(name) < class_count}


def has_only_gtsrb_numbers(names: Iterable[str]) -> bool:
    """Return whether every name is a number in the range of GTSRB's classes."""
    return all(name.isdecimal() and int(name) < len(GTSRB_NAMES) for name in names)
