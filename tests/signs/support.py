"""Synthetic sign images, and functions that write them in each data set layout."""

import csv
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

RED = (205, 25, 35)
BLUE = (15, 80, 190)
WHITE = (245, 245, 245)
SKY_COLOR = (120, 160, 200)
CLASS_IDS = (13, 15, 17, 35)  # yield, no vehicles, no entry, ahead only


def draw_sign(class_id, side=48, background=SKY_COLOR):
    """Draw a sign with GTSRB's border. An ID outside `CLASS_IDS` gives a no-stopping sign, which GTSRB lacks."""
    image = np.full((240, 240, 3), background, np.uint8)
    if class_id == 13:
        cv2.fillConvexPoly(image, np.array([[20, 20], [220, 20], [120, 220]]), RED)
        cv2.fillConvexPoly(image, np.array([[56, 44], [184, 44], [120, 172]]), WHITE)
        return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
    cv2.circle(image, (120, 120), 100, BLUE if class_id == 35 else RED, -1)
    if class_id == 15:
        cv2.circle(image, (120, 120), 75, WHITE, -1)
    elif class_id == 17:
        cv2.rectangle(image, (40, 102), (200, 138), WHITE, -1)
    elif class_id == 35:
        cv2.rectangle(image, (107, 90), (133, 200), WHITE, -1)
        cv2.fillConvexPoly(image, np.array([[120, 35], [160, 100], [80, 100]]), WHITE)
    else:
        cv2.circle(image, (120, 120), 76, BLUE, -1)
        cv2.line(image, (62, 62), (178, 178), RED, 20)
        cv2.line(image, (62, 178), (178, 62), RED, 20)
    return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)


def draw_scene(class_id, left, top, side, size=(480, 640)):
    """Draw sky, ground and one sign, in an image whose height and width are `size`."""
    image = np.full((*size, 3), SKY_COLOR, np.uint8)
    image[-size[0] // 5 :] = (70, 110, 50)
    image[top : top + side, left : left + side] = draw_sign(class_id, side)
    return image


def save_image(path: Path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)
    return path


def write_gtsrb(root: Path, layout="Kaggle", tracks=3, frames=3):
    """Write `tracks` training tracks of `frames` images, and two test images, for each of `CLASS_IDS`."""
    rng = np.random.default_rng(0)
    training_directory = {"official": "GTSRB/Final_Training/Images", "torchvision": "GTSRB/Training"}.get(layout)
    rows = []
    for class_id in CLASS_IDS:
        for track in range(tracks):
            background = rng.integers(0, 255, 3)
            for frame in range(frames):
                stem = f"{track:05}_{frame:05}"
                if training_directory:
                    path = root / training_directory / f"{class_id:05}" / f"{stem}.ppm"
                else:
                    path = root / "Train" / str(class_id) / f"{class_id:05}_{stem}.png"
                save_image(path, draw_sign(class_id, 30 + 15 * frame, background))
        for side in (33, 60):
            name = f"{len(rows):05}.ppm" if training_directory else f"Test/{len(rows):05}.png"
            save_image(
                root / "GTSRB/Final_Test/Images" / name if training_directory else root / name,
                draw_sign(class_id, side),
            )
            rows.append([name, class_id])
    with (root / ("GT-final_test.csv" if training_directory else "Test.csv")).open("w", newline="") as table:
        header = ["Filename" if training_directory else "Path", "ClassId"]
        csv.writer(table, delimiter=";" if training_directory else ",").writerows([header, *rows])
    return root


def write_class_directories(root: Path, classes, count=6):
    """Write `count` images in each directory of `classes`, which maps relative paths to class IDs."""
    rng = np.random.default_rng(0)
    for name, class_id in classes.items():
        for index in range(count):
            save_image(root / name / f"photo {index}.png", draw_sign(class_id, 40 + index, rng.integers(0, 255, 3)))
    return root


def write_tracks(root, class_id_by_directory):
    """Write one track in each directory, with the file names that both GTSRB and BelgiumTSC use."""
    for directory, class_id in class_id_by_directory.items():
        for frame in range(3):
            save_image(root / directory / f"00007_{frame:05}.ppm", draw_sign(class_id, 40 + frame))
    return root


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"
HEIC_HEADER = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"


def get_class_by_image(dataset, split="train"):
    """Map each image's path, as `directory/file`, to the name of its class."""
    signs = dataset.splits[split]
    paths = ("/".join(Path(path).parts[-2:]) for path in signs.images)
    return {path: dataset.names[label] for path, label in zip(paths, signs.labels, strict=True)}


def get_skipped_names(dataset, kind):
    return sorted(Path(entry.path).name for entry in dataset.skipped if entry.kind == kind)


STREET_SIGNS = {13: (40, 60, 48), 17: (400, 100, 72), 35: (400, 172, 72)}  # each class's left, top and side


def draw_street(shift=0):
    """Draw `STREET_SIGNS`, moved right by `shift` pixels."""
    image = np.full((360, 640, 3), SKY_COLOR, np.uint8)
    for class_id, (left, top, side) in STREET_SIGNS.items():
        image[top : top + side, left + shift : left + shift + side] = draw_sign(class_id, side)
    return image


def write_scenes(root: Path, count):
    """Write `count` street scenes and their gt.txt, in GTSDB's format."""
    rows = []
    for index in range(count):
        save_image(root / f"{index:05}.png", draw_street(shift=9 * index))
        for class_id, (left, top, side) in STREET_SIGNS.items():
            box = np.array([left + 9 * index, top] * 2) + np.array([1, 1, 11, 11]) * side // 12
            rows.append(";".join(map(str, [f"{index:05}.ppm", *box, class_id])))
    (root / "gt.txt").write_text("\n".join(rows))
    return root
