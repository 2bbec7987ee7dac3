"""The training loss of a steering model."""

from cloning.models.backend import keras
from cloning.training.task import LossFunction

_HUBER_DELTA = 0.1
_MSE_TO_HUBER_GRADIENT_RATIO = 4  # at an error of 0.2
# The weights of the head's error, relative to the steering's. They differ so that an uncertain model slows down.
_OVERSPEED_WEIGHT = 0.9
_UNDERSPEED_WEIGHT = 0.5


def create_loss(is_robust: bool, has_regularizers: bool, has_head: bool) -> LossFunction:
    """Return the Huber loss if `is_robust`, or else the MSE. With `has_head`, column 1 is a speed or a throttle."""
    # Regularizers are usually tuned for the MSE. Next to the smaller Huber loss, a typical L2(1e-3) stops all learning.
    huber_scale = _MSE_TO_HUBER_GRADIENT_RATIO if has_regularizers else 1

    def compute_error(y_true: keras.KerasTensor, y_pred: keras.KerasTensor) -> keras.KerasTensor:
        if is_robust:
            return huber_scale * keras.losses.huber(y_true, y_pred, _HUBER_DELTA)
        return keras.losses.mean_squared_error(y_true, y_pred)

    def compute_joint_loss(y_true: keras.KerasTensor, y_pred: keras.KerasTensor) -> keras.KerasTensor:
        head_weight = keras.ops.where(y_pred[:, 1] > y_true[:, 1], _OVERSPEED_WEIGHT, _UNDERSPEED_WEIGHT)
        head_weight = keras.ops.where(y_true[:, 1] < 0, 0.0, head_weight)  # `heads.NO_TARGET`
        return compute_error(y_true[:, :1], y_pred[:, :1]) + head_weight * compute_error(y_true[:, 1:], y_pred[:, 1:])

    return compute_joint_loss if has_head else compute_error
