"""Parsing of class name tables and split names."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.errors import CloningError
from cloning.signs.data.file_tree import FileTree, parse_split_name
from cloning.signs.data.tables import find_name_table


def read_name_table(directory, text):
    (directory / "labels.csv").write_text(text, "utf-8")
    return find_name_table(FileTree(), [directory])


@pytest.mark.parametrize(
    "text",
    [
        ",ClassId,Name\n0,7,stop\n1,3,30\n",
        ",Name\n7,stop\n3,30\n",
        "Unnamed: 0,Name,Id\n0,stop,7\n1,30,3\n",
        "count,shape,name,class_id\n50,round,stop,7\n60,round,30,3\n",
        "7,7,stop\n3,3,30\n",
        "My classes\n\n7,stop,120\n3,30,80\n",
    ],
)
def test_find_name_table_chooses_columns(tmp_path, text):
    assert read_name_table(tmp_path, text).names == {7: "stop", 3: "30"}


def test_find_name_table_rejects_two_unnamed_number_columns(tmp_path):
    with pytest.raises(CloningError, match="ClassId and Name"):
        read_name_table(tmp_path, "0,7,stop\n1,3,yield\n")


def test_find_name_table_does_not_use_pandas_index_as_names(tmp_path):
    assert read_name_table(tmp_path, ",ClassId,Name\n0,7,\n1,3,\n") is None


def test_find_name_table_preserves_other_delimiters_in_name(tmp_path):
    assert read_name_table(tmp_path, 'id,name\n0,"Stop; all ways"\n1,a|b\n').names == {0: "Stop; all ways", 1: "a|b"}


def test_find_name_table_preserves_unquoted_commas_and_reports_invalid_rows(tmp_path):
    table = read_name_table(tmp_path, "ClassId,Name\n0,Curve, left\n1,Curve, right\nTotal,2\n")
    assert table.names == {0: "Curve, left", 1: "Curve, right"}
    assert [entry.line for entry in table.skipped] == [4]


@given(
    st.dictionaries(st.integers(0, 99), st.from_regex(r"[a-zé停]{1,5}(, [a-z]{1,4})?", fullmatch=True), min_size=1),
    st.permutations(["ClassId", "Name"]),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_find_name_table_round_trips(tmp_path_factory, names, columns, delimiter, has_index):
    names = {number: f"{name} {chr(65 + number % 26)}{number}" for number, name in names.items()}
    text = io.StringIO()
    writer = csv.DictWriter(text, [""] * has_index + columns, delimiter=delimiter, extrasaction="ignore")
    writer.writeheader()
    writer.writerows({"": index, "ClassId": number, "Name": names[number]} for index, number in enumerate(names))
    assert read_name_table(tmp_path_factory.mktemp("table"), text.getvalue()).names == names


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Final_Training", "train"), ("val2017", "validation"), ("TestImages", "test"), ("train crossing", None)],
)
def test_parse_split_name_ignores_only_generic_words(name, expected):
    assert parse_split_name(name) == expected
