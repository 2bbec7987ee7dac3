"""Scenes in GTSDB's format."""

from pathlib import Path

import numpy as np
import pytest

from cloning.signs.data.scenes import read_scenes
from cloning.signs.sources import open_scenes
from tests.signs.support import get_skipped_names, save_image, write_scenes

BLANK_IMAGE = np.zeros((8, 12, 3), np.uint8)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.jpg;1,268;555;1,299;586;8", [1268, 555, 1299, 586]),
        ("a.jpg;990;555;1.020;586;8", [990, 555, 1020, 586]),
        ('a.jpg,"1,268.5",555,"1,299",586,8', [1268.5, 555, 1299, 586]),
        ("a.jpg;1\u00a0268;555;1'299;586;8", [1268, 555, 1299, 586]),
        ("a.jpg;1,250;5;40,500;30;8", [1.25, 5, 40.5, 30]),
        ("file;class;xmin;xmax;ymin;ymax\na.jpg;8;10;50;20;60", [10, 20, 50, 60]),
        ("file;x;y;w;h;class\na.jpg;10;20;40;40;8", [10, 20, 50, 60]),
    ],
)
def test_read_scenes_reads_gtsdb_coordinates(tmp_path, text, expected):
    save_image(tmp_path / "a.jpg", BLANK_IMAGE)
    (tmp_path / "gt.txt").write_text(text, "utf-8")
    [scene] = read_scenes(tmp_path).train
    assert (scene.boxes.tolist(), scene.labels.tolist()) == ([expected], [8])


def test_read_scenes_reports_unused_gtsdb_rows_and_images(tmp_path):
    for name in ("a.jpg", "a.png", "b.jpg", "more/c.jpg"):
        save_image(tmp_path / name, BLANK_IMAGE)
    rows = ["a.jpg;1;1;5;5;1", "a.jpg;2;2;7;7;1", "a.jpg;3;1;3;5;1", "b.jpg;9;1;5;5;1", "gone.jpg;1;1;5;5;1"]
    (tmp_path / "gt.txt").write_text("\n".join(rows))
    dataset = read_scenes(tmp_path)
    assert [(Path(scene.path).name, len(scene.boxes)) for scene in dataset.train] == [("a.jpg", 2)]
    assert [(entry.kind, entry.line) for entry in dataset.skipped if entry.line] == [("box", 3), ("box", 4), ("row", 5)]
    assert get_skipped_names(dataset, "image") == ["a.png", "c.jpg"]


def test_open_scenes_names_numbers_only_on_agreement(tmp_path, run_cli):
    table = write_scenes(tmp_path, 1) / "gt.txt"
    assert open_scenes(tmp_path).names[13] == "Yield"
    rows = [line.rpartition(";")[0] for line in table.read_text().splitlines()]
    table.write_text("".join(f"{row};{number}\n" for number, row in enumerate(rows)))
    _, metrics, stderr = run_cli("signs", "evaluate", "--data", tmp_path, "--json")
    assert (metrics["named"], metrics["recall"]) == (False, 1)
    assert "agrees with 0 of 3" in stderr
    assert "classes.txt" in stderr
