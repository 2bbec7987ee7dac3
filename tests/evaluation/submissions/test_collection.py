"""Every student gets a submission, and no model is paired with another student's drive script."""

import itertools
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from cloning.evaluation.submissions.collection import collect_submissions, shorten_paths
from cloning.models.importers.drive_scripts.sources import find_drive_scripts
from tests.evaluation.submissions.support import create_repository, create_script, write_tree


def get_script_owners(submission):
    scripts = find_drive_scripts(submission.model, submission.load_options.repository)
    return {script.read_text().split("'")[-2] for script in scripts}


def summarize_submissions(path):
    """Map each submission's name to its model's content and its script's owner, or to "error"."""
    summaries = {}
    for submission in collect_submissions([path], path.parent):
        if submission.error:
            summaries[submission.name] = "error"
        else:
            summaries[submission.name] = (submission.model.read_text(), *get_script_owners(submission))
    return summaries


TEACHER_FILES = create_repository("teacher")
LAYOUTS = {
    "teacher beside students": (
        TEACHER_FILES | {"s1": create_repository("s1"), "s2": {"model.h5": "s2"}, "data": {"driving_log.csv": ""}},
        {"model.h5": ("teacher", "teacher"), "s1": ("s1", "s1"), "s2": ("s2",)},
    ),
    "teacher beside loose models": (
        TEACHER_FILES | {"s1.h5": "s1", "s2.keras": "s2", "s3.pt": "s3", "s4.ipynb": "", "roster.csv": ""},
        {"model.h5": ("teacher", "teacher"), "s1.h5": ("s1",), "s2.keras": ("s2",), "s3.pt": ("s3",)}
        | {"s4.ipynb": "error"},
    ),
    "teacher's script beside one model and one report": (
        {"drive.py": create_script("teacher"), "s1": {"model.h5": "s1"}, "s2": {"report.pdf": ""}},
        {"s1": ("s1",), "s2": "error"},
    ),
    "wrapper": (
        {"drive.py": create_script("teacher"), "submissions": {"s1": {"model.h5": "s1"}, "s2": {}}},
        {"s1": ("s1",), "s2": "error"},
    ),
    "wrapper named after the assignment": (
        TEACHER_FILES | {"project3": {"s1": {"model.h5": "s1"}, "s2": {"net.h5": "s2"}}},
        {"model.h5": ("teacher", "teacher"), "project3/s1": ("s1",), "project3/s2": ("s2",)},
    ),
    "loose models in a generic directory": (
        {"models": {f"s{number}.h5": "model" for number in range(9)}},
        {f"s{number}.h5": ("model",) for number in range(9)},
    ),
    "groups": (
        {"mon": {"s1": {"model.h5": "s1"}, "s2": {"net.h5": "s2"}}, "tue": {"s1": create_repository("s3")}},
        {"mon/s1": ("s1",), "mon/s2": ("s2",), "tue/s1": ("s3", "s3")},
    ),
    "archives": (
        {"s1": {"model.h5": "s1"}, "s1.final.zip": {"model.h5": "s1 final"}, "s2.rar": "", "s3.7z": ""}
        | {"s4.tar.gz": {"s4": create_repository("s4")}, "s5.zip": "truncated", "s6.zip": {"report.pdf": ""}},
        {"s1": ("s1",), "s1.final.zip": ("s1 final",), "s4.tar.gz": ("s4", "s4")}
        | dict.fromkeys(["s2.rar", "s3.7z", "s5.zip", "s6.zip"], "error"),
    ),
    "extracted archives": (
        {"s1": create_repository("s1"), "s1.zip": create_repository("s1"), "s1.rar": "", "s1.pdf": ""}
        | {"s2": create_repository("s2"), "s2.zip": {"drive.py": create_script("s2 fixed"), "model.h5": "s2"}},
        {"s1": ("s1", "s1"), "s2": ("s2", "s2"), "s2.zip": ("s2", "s2 fixed")},
    ),
    "zipped model beside its script": (
        {"s1": {"drive.py": create_script("s1"), "model.h5.zip": {"model.h5": "s1"}}, "s2": {"project.rar": ""}},
        {"s1": ("s1", "s1"), "s2": "error"},
    ),
    "canvas": (
        {"ana_101_501_model.h5": "ana", "ana_101_502_drive.py": create_script("ana"), "bo_102_503_model.h5": "bo"}
        | {"cy_LATE_103_504_report.pdf": ""},
        {"ana_101_501_model.h5": ("ana", "ana"), "bo_102_503_model.h5": ("bo",), "cy_LATE_103_504_report.pdf": "error"},
    ),
    "blackboard": (
        {"P3_ana_attempt_2027-01-05-10-00-00_model.h5": "ana", "P3_ana_attempt_2027-01-05-10-00-00.txt": ""}
        | {"P3_bo_attempt_2027-01-05-11-00-00.txt": ""},
        {"P3_ana_attempt_2027-01-05-10-00-00_model.h5": ("ana",), "P3_bo_attempt_2027-01-05-11-00-00.txt": "error"},
    ),
    "moodle": (
        {"Ana B_7_assignsubmission_file_": create_repository("ana"), "Ana B_7_assignsubmission_onlinetext_": {}}
        | {"Bo C_8_assignsubmission_onlinetext_": {"onlinetext.html": ""}},
        {"Ana B_7_assignsubmission_file_": ("ana", "ana"), "Bo C_8_assignsubmission_onlinetext_": "error"},
    ),
    "loose models with individual scripts": (
        {"ana_model.h5": "ana", "ana_drive.py": create_script("ana"), "bo_model.h5": "bo"} | TEACHER_FILES,
        {"ana_model.h5": ("ana", "ana"), "bo_model.h5": ("bo",), "model.h5": ("teacher", "teacher")},
    ),
}


@pytest.mark.parametrize("root_name", ["spring", "spring.zip"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_collect_submissions_includes_every_student(tmp_path, layout, root_name):
    entries, expected = LAYOUTS[layout]
    assert summarize_submissions(write_tree(tmp_path, entries, root_name)) == expected


@pytest.mark.parametrize(
    "entries",
    [
        create_repository("ana") | {"old": {"model.h5": ""}, "checkpoints": {"01.h5": ""}, "data.zip": {"a.csv": ""}},
        create_repository("ana") | {"model_track2.h5": "", "model.onnx": "", "thesis.pdf": "", "stuff": {"a.py": ""}},
        create_repository("ana") | {"model.py": "", "small.h5": "", "big.h5": ""},
        {"drive.py": create_script("ana"), "wide": {"model.h5": "ana"}, "screenshots": {"1.png": ""}},
        {"src": {"drive.py": create_script("ana")}, "models": {"model.h5": "ana", "small.h5": "", "big.h5": ""}},
        {"drive.py": create_script("ana") + "load_model('b/net.h5')\nOWNER = 'ana'"}
        | {"a": {"net.h5": ""}, "b": {"net.h5": "ana"}},
    ],
)
def test_collect_submissions_selects_one_model_from_one_repository(tmp_path, entries):
    assert list(summarize_submissions(write_tree(tmp_path, entries)).values()) == [("ana", "ana")]


def test_collect_submissions_limits_script_search_to_student_in_class_repository(tmp_path):
    root = write_tree(tmp_path, TEACHER_FILES | {".git": {}, "s1": create_repository("s1"), "s2": {"model.h5": "s2"}})
    (submission,) = collect_submissions([root / "s2" / "model.h5"], tmp_path)
    assert submission.load_options.repository == root / "s2"


def test_shorten_paths_retains_distinguishing_components():
    paths = ["c/ana/x/model.h5", "c/bo/one.h5", "c/bo/two.h5"]
    assert shorten_paths(paths) == ["ana", "bo/one.h5", "bo/two.h5"]
    assert shorten_paths(paths[:1]) == paths[:1]


LOOSE_MODEL_LAYOUT = 4
LOOSE_REPORT_LAYOUT = 10
STUDENT_LAYOUT_COUNT = 13
# By group name: the layout of each student, and whether the group has a copy of the teacher's files.
GROUPS = st.dictionaries(
    st.sampled_from(["", "submissions", "mon", "team b", "week 2.zip"]),
    st.tuples(st.lists(st.integers(0, STUDENT_LAYOUT_COUNT - 1), min_size=2, max_size=4), st.booleans()),
    min_size=1,
    max_size=3,
)


class StudentLayout(NamedTuple):
    entries: dict
    model_count: int
    has_script: bool


def create_student_layout(student, layout_index):
    """Return the entries that `student` adds to a group, and the submissions that they should produce."""
    model = {"model.h5": student}
    repository = create_repository(student)
    extras = {"old": {"model.h5": student}, "images": {"1.png": ""}, "writeup.pdf": ""}
    layouts = [
        ({student: model}, 1, False),
        ({student: repository | extras}, 1, True),
        ({student: {"CarND-P3": repository}}, 1, True),
        ({student: {"drive.py": create_script(student), "wide": model}}, 1, True),
        ({f"{student}.h5": student}, 1, False),
        ({f"{student}.zip": {student: repository}}, 1, True),
        ({f"{student}.tar.gz": model}, 1, False),
        ({student: {"project.zip": repository}}, 1, True),
        ({student: model, f"{student}.final.zip": {"model.h5": f"{student} final"}}, 2, False),
        ({f"{student}.rar": ""}, 0, False),
        ({f"{student}.pdf": ""}, 0, False),
        ({student: {"notebook.ipynb": ""}}, 0, False),
        ({student: {}}, 0, False),
    ]
    return StudentLayout(*layouts[layout_index])


def check_student_submissions(groups, teacher_files, root_name):
    """Assert that every student in `groups` gets the expected submissions, with only that student's script."""
    entries = dict(teacher_files)
    layouts_by_student = {}
    student_ids = (f"s{number}" for number in itertools.count(10))
    for group_name, (layout_indices, has_teacher_files) in groups.items():
        group = entries.setdefault(group_name, {}) if group_name else entries
        # Next to a script, files of one type look like one student's versions, unless the name marks a group.
        is_uniform = set(layout_indices) in ({LOOSE_MODEL_LAYOUT}, {LOOSE_REPORT_LAYOUT})
        assume(not (is_uniform and teacher_files and group_name not in ("submissions", "mon")))
        group |= teacher_files if has_teacher_files else {}
        for layout_index, student in zip(layout_indices, student_ids, strict=False):
            layouts_by_student[student] = create_student_layout(student, layout_index)
            group |= layouts_by_student[student].entries

    with tempfile.TemporaryDirectory() as directory:
        summaries = summarize_submissions(write_tree(Path(directory), entries, root_name))
    for student, layout in layouts_by_student.items():
        student_summaries = [summary for name, summary in summaries.items() if student in name]
        if not layout.model_count:
            assert student_summaries == ["error"], (student, summaries)
            continue
        assert len(student_summaries) == layout.model_count, (student, summaries)
        for model_content, *script_owners in student_summaries:
            assert model_content.startswith(student)
            assert script_owners == ([student] if layout.has_script else [])


@pytest.mark.parametrize("example_count", [8, pytest.param(60, marks=pytest.mark.slow)])
def test_collect_submissions_pairs_every_student_with_only_their_script(example_count):
    @settings(max_examples=example_count)
    @given(
        GROUPS,
        st.sampled_from([{}, TEACHER_FILES, {"drive.py": create_script("teacher")}]),
        st.sampled_from(["spring", "class", "spring.zip"]),
    )
    @example({"": ([0, 1], False)}, TEACHER_FILES, "spring")  # both models must be accepted
    def check_random_class(groups, teacher_files, root_name):
        check_student_submissions(groups, teacher_files, root_name)

    check_random_class()
