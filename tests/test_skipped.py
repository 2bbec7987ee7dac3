import logging
import os

import pytest

from cloning.skipped import SkippedInput, count_skipped, format_count, format_skipped, report_skipped


def test_format_skipped_groups_by_reason_with_the_largest_group_first():
    skipped = [SkippedInput("/data/labels/a.txt", "no image has the same name", "label file")]
    skipped += [SkippedInput("/data/laps/log.csv", "the image is missing", "row", line) for line in range(1, 8)]
    assert format_skipped(skipped) == [
        f"7 rows: the image is missing (lines 1, 2, 3, 4, 5, ... of {os.path.join('laps', 'log.csv')})",
        f"1 label file: no image has the same name ({os.path.join('labels', 'a.txt')})",
    ]


def test_count_skipped_adds_the_counts_of_one_kind():
    skipped = [SkippedInput("a", "unreadable", "row", count=40), SkippedInput("b", "unreadable")]
    assert count_skipped(skipped, "row") == 40
    assert count_skipped(skipped) == 41


@pytest.mark.parametrize("expected", ["1 box", "2 boxes", "2 directories", "1,200 rows", "0 classes"])
def test_format_count_pluralizes(expected):
    count, plural = expected.split()
    singular = {"boxes": "box", "directories": "directory", "rows": "row", "classes": "class"}.get(plural, plural)
    assert format_count(int(count.replace(",", "")), singular) == expected


def test_report_skipped_logs_one_warning_for_each_reason(caplog):
    report_skipped("photos", [SkippedInput(f"{index}.heic", "HEIC is not supported", "image") for index in range(4)])
    assert [(record.levelno, record.getMessage()) for record in caplog.records] == [
        (logging.WARNING, "photos: skipped 4 images: HEIC is not supported (0.heic, 1.heic, 2.heic, ...)")
    ]
