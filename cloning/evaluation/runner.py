"""Scores every submission on every source, and ranks the submissions against the zero-steering baseline."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from tqdm import tqdm

from cloning.driving.moment import MomentCallback
from cloning.driving.vehicle import Vehicle
from cloning.errors import CloningError
from cloning.evaluation.ranking import rank_records
from cloning.evaluation.records import BASELINE_LABEL, EvaluationRecord
from cloning.evaluation.seeds import TrainingRun, add_seed_summaries, identify_training_run
from cloning.evaluation.sources import EvaluationSource
from cloning.evaluation.submissions.submission import Submission
from cloning.models.steering_model import SteeringModel
from cloning.process.threads import disable_opencv_threads, get_cpu_count

_MAX_LOADED_MODELS = 32


@dataclass(frozen=True)
class _LoadedSubmission:
    submission: Submission
    model: SteeringModel
    records_by_source: dict[str, EvaluationRecord]


class EvaluationRunner:
    """Accumulates the records of one evaluation.

    `load_model` loads a submission's model. `create_callback` returns the callback, if any, for one record's rollout.
    """

    def __init__(
        self,
        sources: Sequence[EvaluationSource],
        load_model: Callable[[Submission], SteeringModel],
        create_callback: Callable[[EvaluationRecord, Vehicle], MomentCallback | None],
    ) -> None:
        self.records: list[EvaluationRecord] = []  # by submission and then by source
        self._sources = sources
        self._load_model = load_model
        self._create_callback = create_callback
        self._runs_by_name: dict[str, TrainingRun | None] = {}

    def score_submissions(self, submissions: Sequence[Submission]) -> None:
        """Add a record for each submission and source. A model that fails gets a record with its error."""
        with tqdm(total=len(submissions), desc="evaluating", unit=" models", leave=False, disable=None) as progress_bar:
            for batch in itertools.batched(submissions, _MAX_LOADED_MODELS, strict=False):
                self._score_batch(batch)
                progress_bar.update(len(batch))

    def rank_submissions(self) -> list[EvaluationRecord]:
        """Rank the records of each source, and return the baseline's record for each source."""
        baselines = []
        for source in self._sources:
            baseline = EvaluationRecord(
                BASELINE_LABEL, source.name, BASELINE_LABEL, is_baseline=True, metrics=source.score_baseline()
            )
            baselines.append(baseline)
            scored_records = [record for record in self.records if record.source == source.name and not record.error]
            rank_records(scored_records, baseline)
            add_seed_summaries(scored_records, self._runs_by_name)
        return baselines

    def _score_batch(self, submissions: Sequence[Submission]) -> None:
        batch = list(filter(None, map(self._load_submission, submissions)))
        with disable_opencv_threads(), ThreadPoolExecutor(get_cpu_count()) as executor:
            # A single model is scored in this thread, so that Ctrl-C does not wait for a worker.
            map_function = executor.map if len(batch) > 1 else map
            for source in self._sources:
                callbacks = [
                    self._create_callback(loaded.records_by_source[source.name], source.get_vehicle(loaded.model))
                    for loaded in batch
                ]
                source.prepare_batch([loaded.model for loaded in batch], callbacks)
                list(map_function(partial(_score_submission, source), batch, callbacks))
        for loaded in batch:
            self._runs_by_name[loaded.submission.name] = identify_training_run(loaded.model)

    def _load_submission(self, submission: Submission) -> _LoadedSubmission | None:
        """Add the records of `submission`, and load its model. Return None if it cannot be loaded."""
        records = [
            EvaluationRecord(submission.label, source.name, submission.name, submission.path)
            for source in self._sources
        ]
        self.records += records
        try:
            with submission.relabel_logged_paths():
                model = self._load_model(submission)
        except (CloningError, OSError) as error:
            for record in records:
                record.error = submission.format_error(error)
            return None
        for record in records:
            record.preprocess = model.preprocess
            record.notes = list(map(submission.relabel_paths, model.notes))
        return _LoadedSubmission(submission, model, {record.source: record for record in records})


def _score_submission(source: EvaluationSource, loaded: _LoadedSubmission, callback: MomentCallback | None) -> None:
    """Store either the metrics or the error in the record for `source`."""
    record = loaded.records_by_source[source.name]
    try:
        metrics = source.score_model(loaded.model, callback)
        record.trained_fraction = source.estimate_trained_fraction(loaded.model)
    except (CloningError, OSError) as error:
        record.error = loaded.submission.format_error(error)
    else:
        record.metrics = metrics
