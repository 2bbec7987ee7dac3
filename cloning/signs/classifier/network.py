"""The built-in classifier networks: the default and six classic architectures.

Keras seeds each layer when it is constructed, so reordering constructor calls changes the trained weights.
"""

from collections.abc import Callable

from cloning.models.backend import keras
from cloning.signs.classifier.color import add_color_preprocessing
from cloning.signs.network_layers import add_batch_norm_relu
from cloning.signs.recipe import SignRecipe

layers = keras.layers

type Tensor = keras.KerasTensor


def build_classifier(recipe: SignRecipe, output_count: int, activation: str | None = None) -> keras.Model:
    """Return a model that takes RGB from 0 to 255, and outputs logits unless `activation` is "softmax"."""
    image = keras.Input((recipe.side, recipe.side, 3), name="image")
    features = _BACKBONES[recipe.network](add_color_preprocessing(image, recipe.colour), recipe.dropout)
    return keras.Model(image, layers.Dense(output_count, activation, dtype="float32", name="classes")(features))


def _build_default_backbone(x: Tensor, dropout: float) -> Tensor:
    # With this stride of 2, a 48-pixel input costs half as much as a 32-pixel input without it.
    x = add_batch_norm_relu(layers.Conv2D(32, 5, 2, "same", use_bias=False, name="conv1")(x))
    blocks = [(32, True), (64, False), (64, True), (128, False), (128, True)]
    for number, (filters, has_pooling) in enumerate(blocks, 2):
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False, name=f"conv{number}")(x)
        if has_pooling:
            x = layers.MaxPooling2D()(x)  # before normalization, which then processes a quarter of the values
        x = add_batch_norm_relu(x)
    return layers.Dropout(dropout)(add_batch_norm_relu(layers.Dense(256, use_bias=False)(layers.Flatten()(x))))


def _build_mlp_backbone(x: Tensor, dropout: float) -> Tensor:
    return _add_dense_layers(x, [30], dropout)


def _build_lenet_backbone(x: Tensor, dropout: float) -> Tensor:
    x = layers.MaxPooling2D()(layers.Conv2D(6, 5, activation="relu", name="conv1")(x))
    x = layers.MaxPooling2D()(layers.Conv2D(16, 5, activation="relu", name="conv2")(x))
    return _add_dense_layers(x, [120, 84], dropout)


def _build_dropout_cnn_backbone(x: Tensor, dropout: float) -> Tensor:
    x = layers.MaxPooling2D()(layers.Conv2D(32, 5, activation="tanh", name="conv1")(x))
    x = layers.MaxPooling2D()(layers.Conv2D(32, 3, activation="tanh", name="conv2")(x))
    return _add_dense_layers(layers.Dropout(dropout)(x), [60], dropout, "tanh")


def _build_minivgg_backbone(x: Tensor, dropout: float) -> Tensor:
    for number, filters in enumerate([64, 64, 128, 128], 1):
        x = layers.Conv2D(filters, 3, activation="relu", name=f"conv{number}")(x)
        if number % 2 == 0:
            x = layers.MaxPooling2D()(x)
    return _add_dense_layers(x, [1024, 1024], dropout)


def _build_alexnet_mini_backbone(x: Tensor, dropout: float) -> Tensor:
    for number, (filters, kernel_size, stride) in enumerate([(16, 3, 1), (64, 5, 3), (128, 3, 1), (64, 3, 1)], 1):
        x = layers.Conv2D(filters, kernel_size, stride, "same", use_bias=False, name=f"conv{number}")(x)
        x = add_batch_norm_relu(x)
        if number != 3:
            x = layers.MaxPooling2D(3, 1)(x)
    return _add_dense_layers(x, [1024, 1024], dropout)


def _build_multiscale_backbone(x: Tensor, dropout: float) -> Tensor:
    """Build Sermanet and LeCun's network, whose dense layer takes the features of both convolutional stages."""
    first_stage = layers.MaxPooling2D()(layers.Conv2D(32, 5, padding="same", use_bias=False, name="conv1")(x))
    first_stage = add_batch_norm_relu(first_stage)
    second_stage = layers.MaxPooling2D()(layers.Conv2D(64, 5, use_bias=False, name="conv2")(first_stage))
    second_stage = add_batch_norm_relu(second_stage)
    x = layers.Concatenate()([layers.Flatten()(layers.MaxPooling2D()(first_stage)), layers.Flatten()(second_stage)])
    return add_batch_norm_relu(layers.Dense(100, use_bias=False)(layers.Dropout(dropout)(x)))


def _add_dense_layers(x: Tensor, widths: list[int], dropout: float, activation: str = "relu") -> Tensor:
    """Flatten `x`, and apply a Dense layer and dropout for each of `widths`."""
    x = layers.Flatten()(x)
    for width in widths:
        x = layers.Dropout(dropout)(layers.Dense(width, activation)(x))
    return x


_BACKBONES: dict[str, Callable[[Tensor, float], Tensor]] = {
    "default": _build_default_backbone,
    "mlp": _build_mlp_backbone,
    "lenet": _build_lenet_backbone,
    "dropout-cnn": _build_dropout_cnn_backbone,
    "minivgg": _build_minivgg_backbone,
    "alexnet-mini": _build_alexnet_mini_backbone,
    "multiscale": _build_multiscale_backbone,
}
