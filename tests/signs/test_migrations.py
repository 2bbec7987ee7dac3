"""Recognition of the unfinished sign runs that release 0.1.0 wrote."""

from pathlib import Path

from cloning.signs.classifier.config import resolve_sign_recipe
from cloning.signs.layouts import read_signs
from cloning.signs.migrations import find_legacy_classifier_run, find_legacy_detector_run
from cloning.signs.recipe import DetectorRecipe

STORED_FILES = Path(__file__).parents[1] / "stored" / "files"


def find_stored_classifier_run(**changes):
    overrides = {"samples": 1024, "epochs": 2, "batch_size": 16} | changes
    recipe, _ = resolve_sign_recipe("default", "mlp", overrides)
    dataset = read_signs(STORED_FILES / "signs")
    return find_legacy_classifier_run(STORED_FILES / "unfinished-signs.h5", dataset, recipe, overrides, None, 0)


def test_find_legacy_classifier_run_matches_original_arguments():
    assert find_stored_classifier_run().is_from_scratch


def test_find_legacy_classifier_run_returns_none_for_other_seed():
    assert find_stored_classifier_run(seed=1) is None


def test_find_legacy_detector_run_restores_original_network(gtsrb):
    model_path = STORED_FILES / "unfinished-finder.h5"
    run = find_legacy_detector_run(model_path, read_signs(gtsrb, test=False), [], DetectorRecipe(samples=192), 0)
    assert run.recipe == DetectorRecipe(samples=192, network="wide")


def test_find_legacy_detector_run_returns_none_without_checkpoint(tmp_path):
    assert find_legacy_detector_run(tmp_path / "detector.h5", None, [], DetectorRecipe(), 0) is None
