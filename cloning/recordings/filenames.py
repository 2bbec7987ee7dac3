"""Image file names as logs write them: base names, embedded timestamps and sort order."""

import re
from datetime import datetime

# Matches the simulator's 2016_12_01_13_30_48_287 and the 2018-07-01 17:09:44:912 of image lists.
TIMESTAMP_PATTERN = re.compile(r"(\d{4})[_-](\d\d)[_-](\d\d)[_ T](\d\d)[_:](\d\d)[_:](\d\d)[_:](\d{1,3})(?!\d)")
_DRIVE_SCRIPT_FRAME_PATTERN = re.compile(r"\d{4}(_\d\d){5}_\d{3}\.\w+")
_SIMULATOR_FRAME_PATTERN = re.compile(rf"((center|left|right)_)?{_DRIVE_SCRIPT_FRAME_PATTERN.pattern}", re.IGNORECASE)
_UNIX_EPOCH = datetime(1970, 1, 1)


def parse_timestamp(text: str) -> float | None:
    """Return the Unix time in seconds of the first timestamp in `text`, or None if there is no valid one."""
    match = TIMESTAMP_PATTERN.search(text)
    if not match:
        return None
    year, month, day, hour, minute, second, millisecond = map(int, match.groups())
    try:
        timestamp = datetime(year, month, day, hour, minute, second, millisecond * 1000)
    except ValueError:
        return None
    return (timestamp - _UNIX_EPOCH).total_seconds()


def is_drive_script_frame(path: str) -> bool:
    """Return whether the file name is only a timestamp, as this package's and the course's drive scripts write it."""
    return _DRIVE_SCRIPT_FRAME_PATTERN.fullmatch(get_base_name(path)) is not None


def is_simulator_frame(path: str) -> bool:
    """Return whether the file name has the format of Udacity's simulator or of a drive script."""
    return _SIMULATOR_FRAME_PATTERN.fullmatch(get_base_name(path)) is not None


def get_base_name(path: str) -> str:
    """Return the last component of a POSIX or Windows path, on any platform."""
    return path[max(path.rfind("/"), path.rfind("\\")) + 1 :]


def get_natural_sort_key(name: str) -> str:
    """Return a key that sorts 9.jpg before 10.jpg."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
