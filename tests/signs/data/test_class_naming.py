"""Class names from tables and lists, and the merging of spellings."""

import pytest

from cloning.errors import CloningError
from cloning.signs.data.classes import GTSRB_CATALOG, GTSRB_NAMES
from cloning.signs.layouts import read_signs
from tests.signs.support import draw_sign, get_class_by_image, save_image, write_class_directories


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('ClassId,Name\n0,stop\n1,"cédez, 让"\n2,stop\n', "utf-8-sig"),
        ("name;id\r\n\r\nstop;0\r\ncédez, 让;1\r\nstop;2\r\n;\r\n", "utf-16"),
        ("0\tstop\n 1\t cédez, 让\n2.0\tstop", "utf-8"),
    ],
)
def test_read_signs_names_numbered_directories_from_table(tmp_path, text, encoding):
    write_class_directories(tmp_path / "myData", {"0": 17, "1": 13, "2": 17}, count=1)
    (tmp_path / "Labels.CSV").write_bytes(text.encode(encoding))
    for dataset in map(read_signs, (tmp_path, tmp_path / "myData")):
        assert (dataset.names, dataset.train.labels.tolist()) == (("stop", "cédez, 让"), [0, 1, 0])
        assert dataset.select_naming(("0", "1", "2")).names == ("0", "1", "2")


@pytest.mark.parametrize(("text", "reason"), [(b"0,a\n1,b\n0,c", "twice"), ("0,é\n1,b".encode("cp1252"), "UTF-8")])
def test_read_signs_rejects_ambiguous_name_table(tmp_path, text, reason):
    write_class_directories(tmp_path, {"0": 17, "1": 13}, count=1)
    (tmp_path / "labels.csv").write_bytes(text)
    with pytest.raises(CloningError, match=reason):
        read_signs(tmp_path)


@pytest.mark.parametrize("text", ["file,class\na.png,0\nb.png,1", "id,label\n0,1\n1,1\n2,0\n3,0\n4,1"])
def test_read_signs_does_not_use_image_table_for_names(tmp_path, text):
    write_class_directories(tmp_path, {"0": 17, "1": 13}, count=1)
    (tmp_path / "labels.csv").write_text(text)
    assert read_signs(tmp_path).names == ("0", "1")


def test_read_signs_recognizes_gtsrb_name_table_with_typos(tmp_path, run_cli):
    write_class_directories(tmp_path, {"13": 13, "17": 17}, count=1)
    rows = [f"{number},{name.replace('vehicles', 'vechiles')}" for number, name in enumerate(GTSRB_NAMES)]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    assert read_signs(tmp_path).catalog is GTSRB_CATALOG
    _, metrics, _ = run_cli("signs", "evaluate", "--data", tmp_path, "--json")
    assert metrics["accuracy"] == 1


def test_read_signs_prefers_name_table_to_contradicted_layout(tmp_path):
    for number, class_id in enumerate((13, 17)):
        save_image(tmp_path / "Train" / str(number) / f"{number:05}_00000_00000.png", draw_sign(class_id))
    (tmp_path / "labels.csv").write_text("0,a\n1,b\n")
    assert read_signs(tmp_path).names == ("a", "b")


@pytest.mark.parametrize(("numbers", "expected_names"), [("01", ("a", "b")), ("1", ("1",))])
def test_read_signs_uses_name_list_only_if_class_count_matches(tmp_path, numbers, expected_names):
    write_class_directories(tmp_path / "train", dict.fromkeys(numbers, 17), count=1)
    (tmp_path / "classes.txt").write_text("a\nb\n")
    assert read_signs(tmp_path).names == expected_names


def test_read_signs_merges_spellings_under_the_training_name(tmp_path):
    write_class_directories(tmp_path / "train", {"stop": 17, "Give way": 13, "cédez": 15}, count=1)
    write_class_directories(tmp_path / "test", {"STOP": 17, "give_way": 13, "ce\u0301dez": 15}, count=1)
    dataset = read_signs(tmp_path)
    assert dataset.names == ("Give way", "cédez", "stop")
    assert get_class_by_image(dataset, "test")["STOP/photo 0.png"] == "stop"


def test_read_signs_skips_a_test_split_with_other_classes(tmp_path):
    write_class_directories(tmp_path / "train", {"a": 17, "b": 13}, count=1)
    write_class_directories(tmp_path / "test", {"unsorted": 17}, count=2)
    dataset = read_signs(tmp_path)
    assert (dataset.names, len(dataset.test), len(dataset.skipped)) == (("a", "b"), 0, 2)
