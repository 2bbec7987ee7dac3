"""Feature maps, and saliency by VisualBackProp (Bojarski et al., arXiv 1611.05418), which needs no gradients."""

from functools import cached_property

import numpy as np

from cloning.errors import CloningError
from cloning.models.engines import OnnxEngine
from cloning.models.graph import Layer, ModelGraph
from cloning.models.layer_types import (
    ACTIVATION_LAYERS,
    CONVOLUTION_LAYERS,
    NORMALIZATION_LAYERS,
    POOLING_LAYERS,
    REGULARIZATION_LAYERS,
    RESAMPLING_LAYERS,
)
from cloning.models.onnx.builder import OnnxBuilder, Tensor
from cloning.models.onnx.converter import convert_subgraph
from cloning.models.resampling import compute_resize_matrix
from cloning.models.runtime import Network
from cloning.models.shapes import compute_windows

# A block is a convolution and the layers of these classes that directly follow it.
_BLOCK_LAYERS = (*NORMALIZATION_LAYERS, *ACTIVATION_LAYERS, *REGULARIZATION_LAYERS)
_SPATIAL_LAYERS = (*CONVOLUTION_LAYERS, *POOLING_LAYERS, *RESAMPLING_LAYERS, "Cropping2D", "ZeroPadding2D")
_EPSILON = 1e-30


class ActivationInspector:
    """Computes the feature maps and saliency of `network`. Raises CloningError for an export, which has no graph."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._graph = network.graph
        self._block_outputs = _find_block_outputs(self._graph)
        if not self._block_outputs:
            raise CloningError("the model has no convolution layer to inspect")

    @property
    def convolution_names(self) -> list[str]:
        """The names that `compute_feature_maps` accepts, in topological order."""
        return list(self._block_outputs)

    def compute_feature_maps(self, image: np.ndarray, convolution_name: str) -> np.ndarray:
        """Return the output of a convolution after its activation, as (height, width, filters)."""
        batch = self._network.validate_batch(image[None])
        if convolution_name not in self._block_outputs:
            choices = ", ".join(self._block_outputs)
            raise CloningError(f"there is no convolution named {convolution_name!r}; there are {choices}")
        builder = OnnxBuilder(has_dynamic_size=True)
        (feature_maps,) = convert_subgraph(builder, self._graph, [self._block_outputs[convolution_name]])
        return OnnxEngine(builder.serialize_model(feature_maps))([batch])[0][0]

    def compute_saliency(self, image: np.ndarray) -> np.ndarray:
        """Return the response of the convolutions to each pixel of `image`, from 0 to 1."""
        batch = self._network.validate_batch(image[None])
        return np.nan_to_num(self._saliency_engine([batch])[0])[0]

    @cached_property
    def _saliency_engine(self) -> OnnxEngine:
        """From the deepest block backward: multiply the mask by the mean activation, and upsample it."""
        builder = OnnxBuilder()
        upsampling_matrices = self._compute_upsampling_matrices()
        tensors = convert_subgraph(builder, self._graph, list(upsampling_matrices))
        mask: str | float = 1.0
        for tensor, (row_matrix, column_matrix) in zip(tensors, upsampling_matrices.values(), strict=True):
            # A negative ELU output means that a feature is absent, as a zero ReLU output does.
            rectified = builder.add_node("Relu", tensor)
            response = builder.add_node("ReduceMean", rectified, axes=[tensor.get_onnx_axis(3)], keepdims=0)
            mask = builder.add_node("MatMul", builder.add_node("Mul", response, mask), column_matrix.T)
            mask = builder.add_node("MatMul", row_matrix, mask)
            peak = builder.add_node("Max", builder.add_node("ReduceMax", mask, axes=[1, 2]), _EPSILON)
            mask = builder.add_node("Div", mask, peak)
        return OnnxEngine(builder.serialize_model(Tensor(str(mask), (len(row_matrix), len(column_matrix)))))

    def _compute_upsampling_matrices(self) -> dict[Layer, list[np.ndarray]]:
        """Map each block on the deepest path, last first, to the row and column matrices that upsample its output.

        The target grid is the output of the previous block or, for the first block, the input image.
        """
        depths = _compute_convolution_depths(self._graph)
        block_outputs = set(self._block_outputs.values())
        layer = max(self._block_outputs.values(), key=depths.__getitem__)
        matrices_by_block: dict[Layer, list[np.ndarray]] = {}
        block = layer
        while layer.inputs:
            # Of two branches, the larger is the feature map, and the smaller is a gate or a statistic.
            source = max(layer.inputs, key=lambda branch: (branch.shape[:2], depths[branch]))
            if layer in block_outputs:
                block = layer
                matrices_by_block[block] = [np.eye(side, dtype=np.float32) for side in layer.shape[:2]]
            if layer.class_name in _SPATIAL_LAYERS:
                matrices_by_block[block] = [
                    _compute_receptive_matrix(layer, source, axis) @ matrix
                    for axis, matrix in enumerate(matrices_by_block[block])
                ]
            layer = source
        return matrices_by_block


def _find_block_outputs(graph: ModelGraph) -> dict[str, Layer]:
    """Map the name of each convolution to the last layer of its block, which is typically the activation."""
    layers = graph.layers
    successors = {layer.inputs[0]: layer for layer in layers if layer.class_name in _BLOCK_LAYERS}
    block_outputs = {}
    for layer in layers:
        if layer.class_name in CONVOLUTION_LAYERS:
            output = layer
            while output in successors:
                output = successors[output]
            block_outputs[layer.name] = output
    return block_outputs


def _compute_convolution_depths(graph: ModelGraph) -> dict[Layer, int]:
    """Return, for each layer, the maximum number of convolutions on a path from the input."""
    depths = {graph.input: 0}
    for layer in graph.layers:
        depths[layer] = max(depths[source] for source in layer.inputs) + (layer.class_name in CONVOLUTION_LAYERS)
    return depths


def _compute_receptive_matrix(layer: Layer, source: Layer, axis: int) -> np.ndarray:
    """Return the weight of each input position of `layer` in each output position, along `axis`."""
    input_size = source.shape[axis]
    output_size = layer.shape[axis]
    if layer.class_name == "Cropping2D":
        return np.eye(input_size, output_size, -layer.config["cropping"][axis][0])
    if layer.class_name == "ZeroPadding2D":
        return np.eye(input_size, output_size, layer.config["padding"][axis][0])
    if layer.class_name in RESAMPLING_LAYERS:
        return compute_resize_matrix(output_size, input_size, "bilinear").T
    window = compute_windows(layer.config, source.shape)[axis]
    offsets = np.arange(input_size)[:, None] + window.padding_before - window.stride * np.arange(output_size)
    is_in_window = (offsets >= 0) & (offsets < max(window.span, window.stride))
    # Normalizing by the number of overlapping windows prevents checkerboard artifacts from strides.
    return is_in_window / np.maximum(is_in_window.sum(axis=1, keepdims=True), 1)
