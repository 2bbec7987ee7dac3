"""Accessors for serialized layers and their `inbound_nodes`, in the formats of Keras 1, 2 and 3."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cloning.models.graph import Layer
from cloning.models.importers.keras.reader import LayerEntry

MODEL_CLASSES = ("Sequential", "Functional", "Model")


class TensorReference(NamedTuple):
    """The output of one call of a layer in a Functional model."""

    layer_name: str
    call_index: int


class LayerCall(NamedTuple):
    """The arguments of a layer call, with a `Layer` for each tensor and parsed JSON for each constant."""

    args: list[Any]
    kwargs: dict[str, Any]

    @property
    def input_layers(self) -> list[Layer]:
        """The tensors among the positional arguments, including those in a list."""
        values = [value for arg in self.args for value in (arg if isinstance(arg, list) else [arg])]
        return [value for value in values if isinstance(value, Layer)]


def is_model_entry(entry: LayerEntry) -> bool:
    return entry["class_name"] in MODEL_CLASSES


def get_layer_entries(model: LayerEntry) -> list[LayerEntry]:
    """Return the layers of `model`. Before Keras 2.2.3, the config of a Sequential model was this list itself."""
    config = model["config"]
    return list(config if isinstance(config, list) else config["layers"])


def get_entry_name(entry: LayerEntry) -> str:
    """Return the name of a layer or model, or "" if it has none."""
    name = entry.get("name")
    if not name and isinstance(entry["config"], dict):
        name = entry["config"].get("name")
    return str(name or "")


def find_tensor_references(value: object) -> list[TensorReference]:
    """Return every tensor reference in the JSON `value`, depth first."""
    reference = _parse_tensor_reference(value)
    if reference:
        # Keras 2 appends a call's keyword arguments, which may be tensors too, to its first reference.
        return [reference, *find_tensor_references(value[3:] if isinstance(value, list) else None)]
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list):
        return []
    return [reference for item in value for reference in find_tensor_references(item)]


def resolve_call(node: Any, tensors: Mapping[TensorReference, Layer]) -> LayerCall:
    """Convert one of a layer's `inbound_nodes` to a call, looking its references up in `tensors`."""
    if isinstance(node, dict):  # Keras 3
        args = _resolve_value(node["args"], tensors)
        kwargs = node["kwargs"]
    else:
        references = [node] if isinstance(node[0], str) else node
        inputs = _resolve_value(references, tensors)
        args = inputs if len(inputs) == 1 else [inputs]
        kwargs = references[0][3] if len(references[0]) > 3 else {}
    return LayerCall(args, {key: _resolve_value(value, tensors) for key, value in kwargs.items()})


def _parse_tensor_reference(value: object) -> TensorReference | None:
    if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
        value = value["config"]["keras_history"]
    match value:
        case [str(layer_name), int(call_index), int(), *_]:
            return TensorReference(layer_name, call_index)
    return None


def _resolve_value(value: object, tensors: Mapping[TensorReference, Layer]) -> Any:
    reference = _parse_tensor_reference(value)
    if reference:
        return tensors[reference]
    if not isinstance(value, list):
        return value
    if value[:1] == ["_CONSTANT_VALUE"]:
        return value[2]
    return [_resolve_value(item, tensors) for item in value]
