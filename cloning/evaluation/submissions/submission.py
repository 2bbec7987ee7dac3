"""One model to evaluate, with its name and its load options."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cloning.errors import CloningError
from cloning.models.options import MODEL_LOGGER_NAME, ModelLoadOptions
from cloning.models.steering_model import ModelSource, SteeringModel, load_steering_model


@dataclass(frozen=True, kw_only=True)
class Submission:
    """A model that the caller specified, or that was discovered in a directory or an archive."""

    model: ModelSource | None  # None if there is an `error`
    label: str = ""  # as the caller specified it or, for a discovered model, its `name`
    name: str = ""  # unique within the evaluation
    path: str | None = None  # None for a model in memory
    root: Path | None = None  # the prefix of `path` that `name` must include
    error: str | None = None
    load_options: ModelLoadOptions = field(default_factory=ModelLoadOptions)
    path_labels: Mapping[str, str] = field(default_factory=dict)  # maps workspace paths to the submitted paths

    def load_model(self) -> SteeringModel:
        if self.model is None:
            raise CloningError(self.error)
        return load_steering_model(self.model, self.load_options)

    def relabel_paths(self, message: str) -> str:
        """Replace the workspace paths in `message` by the submitted paths."""
        for workspace_path, label in self.path_labels.items():
            message = message.replace(workspace_path, label)
        return message

    def format_error(self, error: CloningError | OSError) -> str:
        """Return the message of `error`, with the submitted paths."""
        if isinstance(error, OSError) and error.filename:
            return self.relabel_paths(f"{error.filename}: {error.strerror}")
        return self.relabel_paths(str(error))

    @contextmanager
    def relabel_logged_paths(self) -> Iterator[None]:
        """Apply `relabel_paths` to the model loader's log messages, which the report repeats."""

        def relabel_record(record: logging.LogRecord) -> bool:
            record.msg = self.relabel_paths(record.getMessage())
            record.args = ()
            return True

        logger = logging.getLogger(MODEL_LOGGER_NAME)
        logger.addFilter(relabel_record)
        try:
            yield
        finally:
            logger.removeFilter(relabel_record)
