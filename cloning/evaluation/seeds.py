"""Pools the metrics of models whose training differed only in its seed."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cloning.evaluation.records import EvaluationRecord, SeedSummary
from cloning.models.steering_model import SteeringModel
from cloning.models.summary import hash_graph
from cloning.statistics import compute_t_critical_value


class TrainingRun(NamedTuple):
    """What a model file records about the run that produced it."""

    setup: str  # equal for runs that differ only in their seed
    seed: str
    has_provenance: bool  # false for a file that records no base model or custom code, as those of 0.2.0 and before


def identify_training_run(model: SteeringModel) -> TrainingRun | None:
    """Return the run that trained `model`, or None if its setup cannot be compared with another model's."""
    metadata = model.model_metadata
    if metadata.recipe is None:
        return None
    has_provenance = metadata.provenance is not None
    if not has_provenance and metadata.frame_fingerprint and metadata.frame_fingerprint.get("partial"):
        return None  # fine-tuned from a base model that the file does not identify
    if not model.network.is_export:
        architecture = hash_graph(model.network.graph)
    elif metadata.input_transform is not None:
        architecture = ""  # a built-in network, which the recipe determines
    else:
        return None
    settings = {name: value for name, value in metadata.recipe.items() if name != "seed"}
    setup = [
        architecture,
        settings,
        metadata.network_name,
        metadata.vehicle,
        metadata.frame_fingerprint,
        metadata.provenance,
    ]
    return TrainingRun(json.dumps(setup, sort_keys=True), str(metadata.recipe.get("seed")), has_provenance)


def add_seed_summaries(records: Sequence[EvaluationRecord], runs_by_name: Mapping[str, TrainingRun | None]) -> None:
    """Set `seed_summary` on those of `records` that have the same setup as another. All have the same source."""
    groups: defaultdict[tuple[str, bool], dict[str, EvaluationRecord]] = defaultdict(dict)
    for record in sorted(records, key=lambda record: record.name):
        if run := runs_by_name[record.name]:
            # A second model with the same seed is a copy, and not an independent sample.
            groups[run.setup, run.has_provenance].setdefault(run.seed, record)

    for (_, has_provenance), records_by_seed in groups.items():
        group = list(records_by_seed.values())
        if len(group) < 2:
            continue
        metric_keys, values = zip(*map(_get_primary_metric, group), strict=True)
        summary = SeedSummary(
            model_names=tuple(record.name for record in group),
            metric_key=metric_keys[0],
            has_provenance=has_provenance,
            mean=statistics.fmean(values),
            confidence_interval=compute_confidence_interval(values),
        )
        for record in group:
            record.seed_summary = summary


def compute_confidence_interval(values: Sequence[float]) -> tuple[float, float]:
    """Return the 95% confidence interval of the mean of a non-negative metric."""
    mean = statistics.fmean(values)
    margin = compute_t_critical_value(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return max(0.0, mean - margin), mean + margin


def _get_primary_metric(record: EvaluationRecord) -> tuple[str, float]:
    """Return the JSON key and the value of the metric that is pooled."""
    if record.lap_score:
        return "departures", record.lap_score.departures
    if record.replay_score:
        return "interventions", record.replay_score.interventions
    assert record.offline_score
    return "balanced_mae", record.offline_score.balanced_mae
