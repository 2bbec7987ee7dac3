"""Converts a whole `ModelGraph` to an ONNX model."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from cloning.models.graph import Layer, ModelGraph
from cloning.models.layer_types import RESAMPLING_EQUATIONS, RESAMPLING_LAYERS
from cloning.models.metadata import METADATA_KEY
from cloning.models.onnx.builder import OnnxBuilder, Tensor
from cloning.models.onnx.layers import convert_layer
from cloning.models.resampling import compute_resize_matrix


def convert_to_onnx(graph: ModelGraph, has_dynamic_size: bool = False) -> bytes:
    """Return an ONNX model with the input `image` and the output `output`, both batched float32 and channels-last.

    A stateful network also has the inputs `state_1`, ... and the outputs `next_state_1`, ... in the same order. The
    output `speed_mph`, if any, is last. `has_dynamic_size` lets a fully convolutional network take any image size.
    """
    builder = OnnxBuilder(has_dynamic_size)
    properties = {} if graph.metadata.is_empty else {METADATA_KEY: json.dumps(graph.metadata.to_dict())}
    return builder.serialize_model(*convert_subgraph(builder, graph, graph.outputs), properties=properties)


def convert_subgraph(builder: OnnxBuilder, graph: ModelGraph, outputs: Sequence[Layer]) -> list[Tensor]:
    """Add the input of `graph` and every layer that `outputs` depend on, and return the tensors of `outputs`."""
    tensors = {graph.input: builder.add_input("image", graph.input.shape)}
    layers = graph.get_required_layers(*outputs)
    fused_layers = _find_fusable_layers(layers, outputs)
    for layer in layers:
        if layer in fused_layers:
            continue
        if layer.inputs[0] in fused_layers:
            tensors[layer] = _convert_fused_resampling(builder, layer, fused_layers, tensors)
        else:
            tensors[layer] = convert_layer(builder, layer, [tensors[source] for source in layer.inputs])
    return [tensors[layer] for layer in outputs]


def _find_fusable_layers(layers: Sequence[Layer], outputs: Sequence[Layer]) -> set[Layer]:
    """Return the EinsumDense layers whose only consumer is another resampling layer.

    Fusing a blur with the resize that follows it leaves one matrix for each axis, which halves the computation.
    """
    consumer_counts = Counter([*outputs, *(source for layer in layers for source in layer.inputs)])
    sources = [layer.inputs[0] for layer in layers if layer.class_name in RESAMPLING_LAYERS]
    return {source for source in sources if source.class_name == "EinsumDense" and consumer_counts[source] == 1}


def _convert_fused_resampling(
    builder: OnnxBuilder, last_layer: Layer, fused_layers: set[Layer], tensors: Mapping[Layer, Tensor]
) -> Tensor:
    """Convert `last_layer` and the chain of `fused_layers` before it to two matrix products."""
    matrices = [np.eye(side, dtype=np.float32) for side in last_layer.shape[:2]]
    layer = last_layer
    while layer is last_layer or layer in fused_layers:
        source = layer.inputs[0]
        for axis in (0, 1):
            if layer.class_name == "Resizing":
                matrices[axis] = compute_resize_matrix(source.shape[axis], layer.shape[axis], "bilinear")
            elif layer.config["equation"] == RESAMPLING_EQUATIONS[axis]:
                matrices[axis] = layer.weights[0] @ matrices[axis]
        layer = source
    row_matrix, column_matrix = matrices
    resampled_rows = builder.add_node("MatMul", row_matrix.T, builder.to_channels_first(tensors[layer]))
    return Tensor(builder.add_node("MatMul", resampled_rows, column_matrix), last_layer.shape, is_channels_first=True)
