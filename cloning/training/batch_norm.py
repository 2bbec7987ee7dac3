"""Recomputes batch normalization statistics for a model's current weights."""

import math
from collections.abc import Callable

import numpy as np

from cloning.models.backend import keras
from cloning.models.keras_conversion import flatten_layers

_MAX_SAMPLE_COUNT = 2048
# `momentum ** steps` is the weight that values from before an epoch keep in a moving average. Below this limit the
# average spans under a twentieth of the epoch, and is as current as a recomputed one.
_MAX_STALE_WEIGHT = 1e-9


def update_batch_norm_statistics(
    model: keras.Model, get_inputs: Callable[[int], np.ndarray], steps: range, batch_size: int
) -> None:
    """Replace stale moving statistics with their mean over the last batches of the epoch that ran `steps`.

    Keras's default momentum of 0.99 needs hundreds of steps to forget the initial variance of 1. Until then each layer
    shrinks its input at inference, and a deep network's output is constant. Frozen layers are left unchanged.
    """
    layers = [
        layer
        for layer in flatten_layers(model)
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
    ]
    if all(layer.momentum ** len(steps) < _MAX_STALE_WEIGHT for layer in layers):
        return
    original_momentums = [layer.momentum for layer in layers]
    trainable_values = [variable.value for variable in model.trainable_variables]
    state = [variable.value for variable in model.non_trainable_variables]
    try:
        for index, step in enumerate(steps[-math.ceil(_MAX_SAMPLE_COUNT / batch_size) :]):
            for layer in layers:
                layer.momentum = index / (index + 1)  # a cumulative mean
            # A stateless call leaves dropout seeds unchanged, and with them the training steps that follow.
            _, state = model.stateless_call(trainable_values, state, get_inputs(step).astype(np.float32), training=True)
    finally:
        for layer, momentum in zip(layers, original_momentums, strict=True):
            layer.momentum = momentum
    statistic_ids = {id(variable) for layer in layers for variable in (layer.moving_mean, layer.moving_variance)}
    for variable, value in zip(model.non_trainable_variables, state, strict=True):
        if id(variable) in statistic_ids:
            variable.assign(value)
