"""The detector's fully convolutional network, and its loss."""

from cloning.models.backend import keras
from cloning.signs.detector.grid import BOX_CHANNELS, OBJECTNESS_CHANNEL, WEIGHT_CHANNEL
from cloning.signs.network_layers import add_batch_norm_relu
from cloning.signs.recipe import DETECTOR_LAYERS

layers = keras.layers
ops = keras.ops

_INITIAL_OBJECTNESS_LOGIT = -4.0  # few cells are positive, and starting from that prior speeds up convergence
_BOX_LOSS_WEIGHT = 1.5


def build_detector(network_name: str) -> keras.Model:
    """Return a model that maps an RGB image of any size to the grid that `detector.grid` describes."""
    image = keras.Input((None, None, 3), name="image")
    x = layers.Rescaling(1 / 127.5, -1)(image)
    for number, (filters, kernel_size, stride) in enumerate(DETECTOR_LAYERS[network_name], 1):
        x = layers.Conv2D(filters, kernel_size, stride, "same", use_bias=False, name=f"conv{number}")(x)
        x = add_batch_norm_relu(x)
    bias_initializer = keras.initializers.Constant([_INITIAL_OBJECTNESS_LOGIT, 0.0, 0.0, 0.0, 0.0])
    return keras.Model(image, layers.Conv2D(5, 1, bias_initializer=bias_initializer, dtype="float32", name="cells")(x))


def compute_detection_loss(y_true: keras.KerasTensor, y_pred: keras.KerasTensor) -> keras.KerasTensor:
    """Return, for each sample, the objectness cross-entropy plus the L1 box error of the positive cells."""
    is_positive = y_true[..., OBJECTNESS_CHANNEL]
    weight = y_true[..., WEIGHT_CHANNEL]
    cross_entropy = ops.binary_crossentropy(is_positive, y_pred[..., OBJECTNESS_CHANNEL], from_logits=True)
    # Positives count twice: the classifier can reject a false positive, but cannot recover a false negative.
    objectness_loss = cross_entropy * weight * (1 + is_positive)
    box_loss = ops.sum(ops.abs(y_pred[..., BOX_CHANNELS] - y_true[..., BOX_CHANNELS]), axis=-1) * is_positive
    return ops.sum(objectness_loss + _BOX_LOSS_WEIGHT * box_loss, axis=(1, 2))
