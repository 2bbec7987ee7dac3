"""Groups of the Keras 3 layer classes, and the activations, that a `ModelGraph` can hold."""

from typing import Any

type LayerConfig = dict[str, Any]  # the constructor arguments of a layer, whose types depend on its class

CONVOLUTION_LAYERS = ("Conv2D", "DepthwiseConv2D", "SeparableConv2D")
POOLING_LAYERS = ("MaxPooling2D", "AveragePooling2D")
ELEMENTWISE_MERGE_LAYERS = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
MERGE_LAYERS = (*ELEMENTWISE_MERGE_LAYERS, "Concatenate")
ACTIVATION_LAYERS = ("Activation", "ELU", "LeakyReLU", "ReLU", "PReLU")
NORMALIZATION_LAYERS = ("BatchNormalization", "GroupNormalization", "LayerNormalization")
# These regularize during training, and are the identity at inference.
REGULARIZATION_LAYERS = (
    *("Dropout", "SpatialDropout2D", "AlphaDropout"),
    *("GaussianDropout", "GaussianNoise", "ActivityRegularization"),
)
RECURRENT_GATE_COUNTS = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}
RECURRENT_LAYERS = tuple(RECURRENT_GATE_COUNTS)
RESAMPLING_LAYERS = ("Resizing", "EinsumDense")
# The supported EinsumDense equations: a constant matrix applied along the height axis, or along the width axis.
RESAMPLING_EQUATIONS = ("abcd,be->aecd", "abcd,ce->abed")

ACTIVATION_NAMES = (
    *("linear", "relu", "relu6", "leaky_relu", "elu", "celu", "selu", "gelu", "tanh", "hard_tanh", "sigmoid"),
    *("hard_sigmoid", "silu", "hard_silu", "mish", "softplus", "softsign", "exponential", "softmax", "log_softmax"),
)


def count_states(class_name: str) -> int:
    """Return the number of state tensors of a recurrent layer: an LSTM has a cell state besides its hidden state."""
    return 2 if class_name == "LSTM" else 1
