"""Builders for small recordings in each supported format."""

import json
from datetime import datetime, timedelta
from functools import cache

import cv2
import numpy as np

from cloning.driving.camera import CAMERAS

# Steering, throttle, brake and speed, in the simulator's number format.
CONTROLS = [
    ("0", "0", "0", "7.923802E-05"),
    ("-0.08824026", "0.5", "0", "14.24154"),
    ("0.15", "1", "0", "30.19"),
    ("-1", "0", "0.25", "9.5"),
    ("0", "1", "0", "30"),
    ("0.2722676", "0.111298", "0", "12.35455"),
]
STEERING = [float(row[0]) for row in CONTROLS]
SPEEDS = [float(row[3]) for row in CONTROLS]
HEADER = "center,left,right,steering,throttle,brake,speed"


@cache
def encode_test_image(height=160, width=320, suffix=".jpg"):
    """Return a fixed image of smooth random colors, encoded in the format of `suffix`."""
    coarse_pixels = np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8)
    return cv2.imencode(suffix, cv2.resize(coarse_pixels, (width, height)))[1].tobytes()


def format_timestamp(seconds):
    """Return the simulator's timestamp for `seconds` after a start time just before the end of a month."""
    return (datetime(2020, 1, 31, 23, 59, 59) + timedelta(seconds=seconds)).strftime("%Y_%m_%d_%H_%M_%S_%f")[:-3]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_images(directory, names, shape=(160, 320)):
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        (directory / name).write_bytes(encode_test_image(*shape))
    return directory


def make_images(directory, times_s=None):
    """Write three camera images for each of `times_s`, and return their names by row."""
    times_s = [row / 10 for row in range(len(CONTROLS))] if times_s is None else times_s
    names_by_row = [[f"{camera}_{format_timestamp(time_s)}.jpg" for camera in CAMERAS] for time_s in times_s]
    write_images(directory, (name for names in names_by_row for name in names))
    return names_by_row


def make_recording(directory, controls=CONTROLS, times_s=None):
    """Write a recording as the simulator does on Windows."""
    names_by_row = make_images(directory / "IMG", times_s or [row / 10 for row in range(len(controls))])
    rows = (
        [*(f"C:\\laps\\IMG\\{name}" for name in names), *map(str, values)]
        for names, values in zip(names_by_row, controls, strict=True)
    )
    write_lines(directory / "driving_log.csv", map(",".join, rows))
    return directory


def make_tub(directory, records=8, deleted=(), step_ms=50, **fields):
    """Write a tub with two catalogs, in which record N has a steering of N / 10 unless `fields` overrides it."""
    write_images(directory / "images", (f"{index}_cam.jpg" for index in range(records)), (120, 160))
    lines = []
    for index in range(records):
        record = {"_index": index, "_timestamp_ms": index * step_ms, "cam/image_array": f"{index}_cam.jpg"}
        lines.append(json.dumps(record | {"user/angle": index / 10} | fields))
    write_lines(directory / "catalog_0.catalog", lines[: records // 2])
    write_lines(directory / "catalog_1.catalog", lines[records // 2 :])
    catalog_metadata = {"paths": ["catalog_0.catalog", "catalog_1.catalog"], "deleted_indexes": list(deleted)}
    manifest_lines = [["cam/image_array"], ["image_array"], {}, {}, catalog_metadata]
    write_lines(directory / "manifest.json", map(json.dumps, manifest_lines))
    return directory


def make_angle_list(directory, lines):
    """Write `lines` to data.txt, and a 60x40 image for the first word of each."""
    write_images(directory, (line.split()[0] for line in lines), (40, 60))
    return write_lines(directory / "data.txt", lines)


def make_csv_log(directory, header, lines, shape=(24, 32)):
    """Write log.csv, and an image for each field of `lines` that ends in .jpg."""
    fields = {field for line in lines for field in line.replace("\t", ",").split(",")}
    write_images(directory, (field for field in fields if field.endswith(".jpg")), shape)
    return write_lines(directory / "log.csv", [header, *lines])


def make_numbered_log(path, image_directory, row_count=10, seed=0, prefix=None, time_decimals=4):
    """Write a log of distinct images called 0.jpg, 1.jpg and so on. `prefix` is their directory in the log."""
    image_directory.mkdir(parents=True, exist_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    prefix = f"{image_directory.name}/" if prefix is None else prefix
    lines = ["image,steering,time_s"]
    for index in range(row_count):
        image = rng.integers(0, 256, (16, 32, 3), np.uint8)
        (image_directory / f"{index}.jpg").write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
        lines.append(f"{prefix}{index}.jpg,{index / 100},{round(index / 15, time_decimals)}")
    return write_lines(path, lines)
