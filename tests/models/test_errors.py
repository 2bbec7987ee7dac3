"""Load errors and warnings name the option to set, in the form for one model or for one of many."""

import pytest

from cloning.models.errors import ModelLoadError, OptionAdvice
from cloning.models.options import ModelLoadOptions
from cloning.models.steering_model import load_steering_model
from tests.model_files import make_layer, write_steering_model


@pytest.mark.parametrize(
    ("advice", "submission_name", "expected"),
    [
        (OptionAdvice(), None, "`preprocess`"),
        (OptionAdvice(spec="course"), None, "`preprocess='course'`"),
        (OptionAdvice(spec="course"), "ann", "`preprocess_for['ann']='course'`"),
        (OptionAdvice("layers", "SPEC", "lambda_1"), None, "`layers={'lambda_1': 'SPEC'}`"),
        (OptionAdvice("layers", "SPEC", "a\nb"), "ann", r"`layers_for['ann']={'a\nb': 'SPEC'}`"),
    ],
)
def test_option_advice_formats_python_keyword(advice, submission_name, expected):
    assert advice.format(submission_name) == expected


def test_model_load_error_separates_problem_from_fix():
    error = ModelLoadError("model.h5 takes 200x66", "; set ", OptionAdvice())
    assert error.problem == "model.h5 takes 200x66"
    assert str(error) == "model.h5 takes 200x66; set `preprocess`"


def test_load_error_advice_names_submission(tmp_path):
    path = write_steering_model(tmp_path / "model.h5", (66, 200, 3))
    with pytest.raises(ModelLoadError, match=r"preprocess_for\['ann'\]='course'"):
        load_steering_model(path, ModelLoadOptions(submission_name="ann"))


def test_load_note_advice_names_submission(tmp_path):
    path = write_steering_model(tmp_path / "model.h5", first_layer=make_layer("Rescaling", scale=2))
    (note,) = load_steering_model(path, ModelLoadOptions(submission_name="ann")).notes
    assert "`preprocess_for['ann']`" in note
