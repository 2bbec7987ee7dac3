"""The optimizers that recipes name, and the learning rate schedule."""

import math
from collections.abc import Sequence

from cloning.models.backend import keras

ops = keras.ops

_MOMENTUM = 0.9
_MIN_MUON_DIMENSION = 8  # a matrix with a smaller dimension, such as an output layer's, gets Adam's update
_MAX_BLOCK_COLUMNS = 256  # without blocks, orthogonalizing a large Dense layer would cost more than the whole network
_ADAM_UPDATE_RMS = 0.2  # typical for Adam; Muon's update is scaled to it, so that one learning rate serves both
_NEWTON_SCHULZ_STEP_COUNT = 4


def create_optimizer(
    name: str, learning_rate: float | keras.optimizers.schedules.LearningRateSchedule, weight_decay: float
) -> keras.optimizers.Optimizer:
    """Return the optimizer `name`: "sgd", "muon", "adam" or "adamw". Biases and normalization get no weight decay."""
    if name == "sgd":
        optimizer = keras.optimizers.SGD(learning_rate, momentum=_MOMENTUM, nesterov=True, weight_decay=weight_decay)
    else:
        # Keras's Adam decouples weight decay from the gradient, so it is also AdamW.
        optimizer_class = Muon if name == "muon" else keras.optimizers.Adam
        optimizer = optimizer_class(learning_rate, weight_decay=weight_decay or None)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer


def create_cosine_schedule(peak_rate: float, step_count: int) -> keras.optimizers.schedules.LearningRateSchedule:
    """Return a schedule that warms up to `peak_rate` over the first 5% of the steps, then decays to 0."""
    warmup_steps = step_count // 20
    return keras.optimizers.schedules.CosineDecay(
        peak_rate / 20, max(1, step_count - warmup_steps), warmup_target=peak_rate, warmup_steps=max(1, warmup_steps)
    )


class Muon(keras.optimizers.Adam):
    """Updates each weight matrix by its orthogonalized momentum, and all other variables as Adam does.

    After Jordan et al. (2024). `keras.optimizers.Muon` does not apply to convolution kernels.
    """

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        # Adam's first-moment slots, in the order of `variables`.
        self.momentums = [slot for slot in self.variables if slot.name.endswith("momentum")]

    def update_step(
        self, gradient: keras.KerasTensor, variable: keras.Variable, learning_rate: keras.KerasTensor
    ) -> None:
        row_count = math.prod(variable.shape[:-1])
        column_count = variable.shape[-1]
        if min(row_count, column_count) < _MIN_MUON_DIMENSION:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self.momentums[self._get_variable_index(variable)]
        new_momentum = _MOMENTUM * momentum + gradient
        self.assign(momentum, new_momentum)
        update = ops.reshape(gradient + _MOMENTUM * new_momentum, (row_count, column_count))
        blocks = [update[:, start : start + _MAX_BLOCK_COLUMNS] for start in range(0, column_count, _MAX_BLOCK_COLUMNS)]
        direction = ops.concatenate([_orthogonalize_matrix(block) for block in blocks], axis=1)
        step_size = learning_rate * _ADAM_UPDATE_RMS * math.sqrt(max(row_count, blocks[0].shape[1]))
        self.assign_sub(variable, step_size * ops.reshape(direction, variable.shape))


def _orthogonalize_matrix(matrix: keras.KerasTensor) -> keras.KerasTensor:
    """Move every singular value toward 1 by Newton-Schulz iteration."""
    matrix = matrix / (ops.sqrt(ops.sum(matrix * matrix)) + 1e-12)
    identity = ops.eye(matrix.shape[1])
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        gram = ops.transpose(matrix) @ matrix
        matrix = matrix @ (3.4445 * identity + (2.0315 * gram - 4.775 * identity) @ gram)
    return matrix
