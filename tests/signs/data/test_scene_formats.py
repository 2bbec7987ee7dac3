"""Reading boxes from GTSDB tables and YOLO label files."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloning.errors import CloningError
from cloning.signs.data.scenes import read_scenes
from tests.signs.support import save_image

WIDTH = 120
HEIGHT = 80
BLANK_IMAGE = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
# Left, top, width, height and label.
ANNOTATIONS = st.tuples(
    st.integers(0, 60), st.integers(0, 40), st.integers(1, 60), st.integers(1, 40), st.integers(0, 42)
)


def format_yolo_line(left, top, width, height, label):
    return f"{label} {(left + width / 2) / WIDTH} {(top + height / 2) / HEIGHT} {width / WIDTH} {height / HEIGHT}"


@settings(max_examples=25)
@given(
    st.lists(ANNOTATIONS, min_size=1, max_size=4, unique=True),
    st.sampled_from(";,\t"),
    st.sampled_from(["utf-8-sig", "utf-16"]),
)
def test_read_scenes_round_trips_gtsdb_and_yolo_boxes(tmp_path_factory, annotations, separator, encoding):
    expected = sorted((left, top, left + width, top + height, label) for left, top, width, height, label in annotations)

    gtsdb_directory = tmp_path_factory.mktemp("gtsdb")
    save_image(gtsdb_directory / "a.jpg", BLANK_IMAGE)
    rows = [separator.join(map(str, ["A.ppm", *row])) for row in expected]
    lines = [separator.join("abcdef"), *rows, "", rows[0]]  # with a header, a blank line and a duplicate
    (gtsdb_directory / "gt.txt").write_text("\n".join(lines), encoding, newline="\r\n")

    yolo_directory = tmp_path_factory.mktemp("yolo")
    save_image(yolo_directory / "images" / "a.jpg", BLANK_IMAGE)
    (yolo_directory / "labels").mkdir()
    lines = [format_yolo_line(*annotation) for annotation in annotations]
    (yolo_directory / "labels" / "a.txt").write_text("\n".join(lines), encoding)

    for directory in (gtsdb_directory, yolo_directory):
        [scene] = read_scenes(directory).train
        _, boxes = scene.read_image_and_boxes()
        assert sorted(map(tuple, np.c_[boxes.round(6), scene.labels].tolist())) == expected


def test_read_scenes_keeps_yolo_splits_names_and_empty_scenes(tmp_path):
    for split in ("train", "valid", "test"):
        for name in "ab":
            save_image(tmp_path / split / "images" / f"{name}.jpg", BLANK_IMAGE)
        (tmp_path / split / "labels").mkdir()
        (tmp_path / split / "labels" / "a.txt").write_text("1 0.1 0.1 0.5 0.1 0.3 0.5\n")  # a polygon
    (tmp_path / "data.yaml").write_text("nc: 2\nnames: [no, 停]\n", "utf-8")
    dataset = read_scenes(tmp_path / "data.yaml")
    assert (dataset.names, len(dataset.train), len(dataset.validation)) == (("no", "停"), 2, 2)
    assert [scene.read_image_and_boxes()[1].tolist() for scene in dataset.test] == [[[12, 8, 60, 40]], []]


@pytest.mark.parametrize(
    ("file_name", "content", "cause"),
    [
        ("gt.txt", "a.jpg;1;2;3", "line 1"),
        ("gt.txt", "a.jpg;9;9;5;20;1", "line 1"),
        ("gt.txt", "b.jpg;1;1;5;20;1", "none of the images"),
        ("gt.txt", "a.jpg;100;10;900;50;1", "resized"),
        ("a.txt", "0 60 40 20 20", "from 0 to 1"),
        ("a.txt", "0 0.5 0.5 nan 0.1", "line 1"),
    ],
)
def test_read_scenes_rejects_invalid_box(tmp_path, file_name, content, cause):
    save_image(tmp_path / "a.jpg", BLANK_IMAGE)
    (tmp_path / file_name).write_text(content)
    with pytest.raises(CloningError, match=cause):
        read_scenes(tmp_path).train[0].read_image_and_boxes()
