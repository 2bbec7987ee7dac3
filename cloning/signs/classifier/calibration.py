"""Temperature scaling, which calibrates probabilities: of the predictions at 90%, nine in ten should be correct."""

import numpy as np

from cloning.models.graph import ModelGraph
from cloning.models.image_ops import add_rescaling

_TEMPERATURE_GRID = np.geomspace(0.25, 4, 81)


def has_softmax_output(graph: ModelGraph) -> bool:
    """Return whether `graph` outputs probabilities and not logits."""
    return graph.output.class_name == "Softmax" or graph.output.config.get("activation") == "softmax"


def append_calibrated_softmax(graph: ModelGraph, temperature: float = 1.0) -> ModelGraph:
    """End `graph`, in place, with a softmax at `temperature`, which replaces any existing softmax. Return `graph`."""
    logits = graph.output
    if has_softmax_output(graph):
        if logits.class_name in ("Softmax", "Activation"):
            logits = logits.inputs[0]
        else:
            logits.config["activation"] = "linear"
    scaled_logits = add_rescaling(graph, logits, 1 / temperature, name="temperature")
    graph.add_layer("Softmax", scaled_logits, name="probabilities", axis=len(scaled_logits.shape))
    return graph


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax over the last axis of `logits`."""
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the divisor of `logits` that minimizes the negative log-likelihood of `labels`.

    The labels are smoothed by one pseudo-error. Otherwise a small set with no errors would drive probabilities to 1.
    """
    smoothing = 1 / (len(labels) + 2)

    def compute_loss(temperature: float) -> float:
        log_probabilities = np.log(compute_softmax(logits.astype(np.float64) / temperature) + 1e-300)
        log_likelihood = log_probabilities[np.arange(len(labels)), labels].mean()
        return float(-(1 - smoothing) * log_likelihood - smoothing * log_probabilities.mean())

    return float(min(_TEMPERATURE_GRID, key=compute_loss))


def compute_calibration_error(confidences: np.ndarray, is_correct: np.ndarray, bin_count: int = 15) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy over `bin_count` bins."""
    bin_indexes = (confidences * bin_count).astype(int).clip(0, bin_count - 1)
    gaps = np.bincount(bin_indexes, weights=confidences - is_correct)
    return float(np.abs(gaps).sum() / len(is_correct))
