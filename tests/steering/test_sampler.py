from dataclasses import replace

import numpy as np
import pytest

from cloning.augment.pipeline import wrap_custom_transforms
from cloning.files.images import read_rgb
from cloning.steering.auto_fields import resolve_auto_fields
from cloning.steering.input_transform import InputTransform
from cloning.steering.networks import create_network
from cloning.steering.recipe import Recipe
from cloning.steering.sampler import EmptyDatasetError, Sampler, compute_sampling_weights
from cloning.steering.split import RecordingSubset, select_all_rows
from cloning.training.model_factory import ModelFactory
from tests.steering.support import (
    FRAME_SHAPE,
    FULL_FRAME,
    NO_PHOTOMETRIC_AUGMENTATION,
    NO_PIXEL_SHIFT_RECIPE,
    NO_VIEWPOINT_SHIFT_RECIPE,
    build_small_network,
)


def create_sampler(subsets, recipe, **options):
    return Sampler(subsets, recipe, InputTransform.from_recipe(recipe, subsets[0].recording), **options)


def sample_steering(sampler, sample_count):
    _, labels = sampler.sample_batch(np.random.default_rng(0), sample_count)
    return labels[:, 0]


@pytest.mark.parametrize(
    ("changes", "steers_right"), [({}, True), ({"flip": False}, False), ({"keep_lane": False}, False)]
)
def test_sampler_labels_flipped_lane_with_return_to_driver_lane(right_lane_recording, changes, steers_right):
    recording = replace(right_lane_recording, steering=np.zeros(len(right_lane_recording)))
    recipe = NO_VIEWPOINT_SHIFT_RECIPE.changed({"side_cameras": False, **changes})
    sampler = Sampler(select_all_rows([recording]), recipe, FULL_FRAME)
    assert (sample_steering(sampler, 64).mean() > 0.005) == steers_right


def test_sampler_skips_parked_rows_and_rows_outside_subset(centered_recording):
    rows = np.arange(len(centered_recording))
    recording = replace(centered_recording, steering=rows / 1000, speed_mph=np.where(rows < 50, 0.0, 20.0))
    recipe = replace(NO_PIXEL_SHIFT_RECIPE, side_cameras=False, drop_parked=True)
    sampled_rows = np.round(
        1000 * sample_steering(create_sampler([RecordingSubset(recording, [range(100)])], recipe), 1000)
    )
    assert (sampled_rows.min(), sampled_rows.max()) == (50, 99)

    parked_recording = replace(centered_recording, speed_mph=np.zeros(len(rows)))
    with pytest.raises(EmptyDatasetError, match="0 of 300 rows"):
        create_sampler(select_all_rows([parked_recording]), recipe)


def test_sampler_oversamples_corrections(centered_recording, correction_recording):
    recipe = replace(NO_PIXEL_SHIFT_RECIPE, side_cameras=False)
    subsets = select_all_rows([*[centered_recording] * 5, correction_recording])
    sampler = create_sampler(subsets, recipe, corrections=[correction_recording])
    assert np.mean(sample_steering(sampler, 640) > 0.5) == pytest.approx(0.25, abs=0.06)


def test_sampler_pastes_unwarped_hood_on_raw_frames(short_recording):
    recipe = resolve_auto_fields(Recipe(), [short_recording]).changed(NO_PHOTOMETRIC_AUGMENTATION)
    subset = RecordingSubset(short_recording, [range(20, 21)])
    network = create_network(recipe, short_recording, ModelFactory(lambda shape: build_small_network(FRAME_SHAPE)))
    sampler = Sampler([subset], recipe, network.input_transform)
    images, labels = sampler.sample_batch(np.random.default_rng(0), 8)
    assert np.ptp(labels[:, 0]) > 0.1
    assert (images[:, 136:] == read_rgb(short_recording.images["center"][20])[136:]).all()


def test_sampler_applies_custom_transform_to_training_and_validation_samples(short_recording):
    subsets = select_all_rows([short_recording])
    recipe = replace(NO_PIXEL_SHIFT_RECIPE, samples=8, batch_size=8)
    custom_transforms = wrap_custom_transforms(lambda rng, image: image * 0.0)
    sampler = create_sampler(subsets, recipe, custom_transforms=custom_transforms)
    for images, _ in (sampler.sample_batch(np.random.default_rng(0)), sampler.sample_validation_batch(subsets)):
        assert images.shape == (8, 64, 64, 3)
        assert not images.any()


def test_compute_sampling_weights_flattens_histogram():
    steering = np.repeat([0.0, 0.12, -0.22, 0.32], [7000, 1000, 1000, 1000])
    weights = compute_sampling_weights(steering, 1.0)
    assert weights[steering == 0].sum() / weights.sum() < 0.46
    assert np.all(weights[steering != 0] == 1)
    assert np.all(compute_sampling_weights(steering, 0.0) == 1)
