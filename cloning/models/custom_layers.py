"""Registers the layer for `atan`. Import this module before Keras loads a converted model that uses it."""

from cloning.models.backend import keras


@keras.saving.register_keras_serializable("cloning")
class Arctangent(keras.layers.Layer):
    """The elementwise arctangent, the only operation in public steering models that has no built-in layer."""

    def call(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        return keras.ops.arctan(inputs)
