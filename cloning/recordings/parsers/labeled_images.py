"""Parses directories of frames that have no log, and store the steering in each file name."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from cloning.files.archives import is_hidden_name
from cloning.recordings.filenames import TIMESTAMP_PATTERN, get_natural_sort_key, parse_timestamp
from cloning.recordings.parsers.fields import is_image_name
from cloning.recordings.parsers.log import LogRow, ParsedLog
from cloning.recordings.parsers.units import AmbiguousLogError

_NUMBER = r"(-?\d{1,19}(?:\.\d+)?(?:e-\d+)?)"
_LABELED_ANGLE_PATTERN = re.compile(rf"(?:agl|angle|steer|steering)[_= ]?{_NUMBER}(?!\d)")
_LAST_NUMBER_PATTERN = re.compile(rf"(?<=[_ ]){_NUMBER}(?=\.\w+$)")
_DELIMITED_NUMBER_PATTERN = re.compile(rf"(?<![^_ ]){_NUMBER}(?![^_ ])")
# frame_camera_steering_throttle_brake, from CARLA's recorder in "Hands-On Vision and Behavior for Self-Driving Cars".
_CARLA_NAME_PATTERN = re.compile(r"\d{8}_(MAIN|LEFT|RIGHT)_(-?\d\.\d{6})_(\d\.\d{6})_(\d\.\d{6})\.\w+")
_MIN_MATCHING_FRACTION = 0.9


def parse_filename_angles(names: Iterable[str]) -> dict[str, float]:
    """Return the angle of each image in natural order, or an empty dict if the numbers in `names` are not steering.

    The angle is the number that follows a label such as "angle", or else the last number.
    """
    image_names = [name for name in names if is_image_name(name) and not is_hidden_name(name)]
    matches = {}
    for name in sorted(image_names, key=get_natural_sort_key):
        match = _LABELED_ANGLE_PATTERN.search(name.lower()) or _LAST_NUMBER_PATTERN.search(name.lower())
        if match:
            matches[name] = match
    if len(matches) < max(2, _MIN_MATCHING_FRACTION * len(image_names)):
        return {}
    names_without_number = {match.string[: match.start(1)] + match.string[match.end(1) :] for match in matches.values()}
    is_frame_counter = len(names_without_number) < len(matches)
    is_timestamp_milliseconds = all(
        parse_timestamp(name) and not parse_timestamp(name[: match.start(1)]) for name, match in matches.items()
    )
    if is_frame_counter or is_timestamp_milliseconds:
        return {}
    return {name: float(match[1]) for name, match in matches.items()}


def read_labeled_images(directory: Path) -> ParsedLog:
    """Read one row from each file name. `LogRow.line` is the image's 1-based index in `directory`."""
    angles = parse_filename_angles(os.listdir(directory))
    carla_matches = [match for match in map(_CARLA_NAME_PATTERN.fullmatch, angles) if match]
    if len(carla_matches) == len(angles):
        return _read_carla_names(directory, carla_matches)
    _check_single_value(directory, [name for name in angles if not _LABELED_ANGLE_PATTERN.search(name.lower())])
    log = ParsedLog(directory, is_angle_list=True)
    previous_clip = None
    for line, (name, angle) in enumerate(angles.items(), 1):
        # In video01_040_054.png, everything before the last two numbers identifies the clip.
        clip = re.split(_NUMBER, name.partition("_ttl")[0])[:-4]
        time_s = parse_timestamp(name)
        images = (f"{directory.name}/{name}", "", "")
        starts_segment = time_s is None and clip != previous_clip
        log.rows.append(LogRow(line, images, angle, time_s=time_s, starts_segment=starts_segment))
        previous_clip = clip
    return log


def _read_carla_names(directory: Path, matches: Sequence[re.Match[str]]) -> ParsedLog:
    """Read one row per MAIN image. The recorder saves its cameras in turn, so side images join the previous row."""
    log = ParsedLog(directory)
    for line, match in enumerate(matches, 1):
        camera, steering, throttle, brake = match.groups()
        path = f"{directory.name}/{match.string}"
        if camera == "MAIN":
            net_throttle = float(throttle) - float(brake)
            row = LogRow(line, (path, "", ""), float(steering), starts_segment=line == 1, throttle=net_throttle)
            log.rows.append(row)
        elif log.rows:
            center, left, right = log.rows[-1].images
            images = (center, left or path, right) if camera == "LEFT" else (center, left, right or path)
            log.rows[-1] = log.rows[-1]._replace(images=images)
    return log


def _check_single_value(directory: Path, names: Sequence[str]) -> None:
    """Raise unless every number before the last one in `names` is a clip number, a frame counter or a timestamp."""
    prefixes = [TIMESTAMP_PATTERN.sub(lambda match: "t" + re.sub(r"\D", "", match[0]), name) for name in names]
    prefixes = [prefix[: max(prefix.rfind("_"), prefix.rfind(" "))] for prefix in prefixes]
    matches = [list(_DELIMITED_NUMBER_PATTERN.finditer(prefix)) for prefix in prefixes]
    if not names or not all(matches):
        return
    preceding_values = [float(numbers[-1][1]) for numbers in matches]
    is_increasing = all(first < second for first, second in itertools.pairwise(preceding_values))
    # If the names are unique without that number, it is not their frame counter.
    shorter_prefixes = {numbers[-1].string[: numbers[-1].start()] for numbers in matches}
    is_redundant = len(shorter_prefixes) == len(names)
    columns = zip(*matches, strict=False)
    has_control_column = any(_is_control_column([number[1] for number in column]) for column in columns)
    if has_control_column or (is_redundant and not is_increasing):
        raise AmbiguousLogError(
            f"{directory}: names such as {names[-1]} contain several values, so the steering is ambiguous; "
            "put 'angle' before it in each name, or list the images in a CSV file with the columns image and steering"
        )


def _is_control_column(fields: Sequence[str]) -> bool:
    """Return whether `fields` has a negative value or only fractions, unlike a counter or a timestamp."""
    return any(field.startswith("-") for field in fields) or all("." in field and float(field) <= 1 for field in fields)
