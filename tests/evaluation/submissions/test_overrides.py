"""Assigning load options to submissions by name."""

import pytest

from cloning.errors import CloningError
from cloning.evaluation.submissions.collection import collect_submissions
from cloning.evaluation.submissions.overrides import LoadOverrides, apply_overrides
from cloning.models.options import ModelLoadOptions
from tests.evaluation.submissions.support import write_tree


@pytest.fixture
def submissions(tmp_path):
    root = write_tree(tmp_path, {"mon": {"s1.h5": "", "s[2].h5": ""}, "tue": {"s3": {"model.h5": ""}, "s4.h5": ""}})
    return collect_submissions([root], tmp_path)


def test_apply_overrides_prefers_name_to_pattern(submissions):
    overrides = LoadOverrides(preprocess_for={"mon/*": "course", "mon/s[2].h5": "naoki", "s3": "none"})
    specs = [submission.load_options.preprocess for submission in apply_overrides(submissions, overrides)]
    assert specs == ["course", "naoki", "none", None]


def test_apply_overrides_rejects_conflicting_patterns(submissions):
    with pytest.raises(CloningError, match=r"two different values to mon/s1\.h5"):
        apply_overrides(submissions, LoadOverrides(preprocess_for={"*": "none", "mon/*": "course"}))


def test_apply_overrides_sets_frame_shape_for_every_submission(submissions):
    overrides = LoadOverrides(ModelLoadOptions(frame_shape=(120, 160)))
    assert {submission.load_options.frame_shape for submission in apply_overrides(submissions, overrides)} == {
        (120, 160)
    }
