"""The `.resume` file, from which an interrupted run continues."""

import json
import logging
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from cloning.errors import CloningError
from cloning.files.atomic import remove_partial_files, replace_atomically
from cloning.training import migrations
from cloning.training.outputs import get_checkpoint_path
from cloning.training.settings import Settings
from cloning.training.state import EpochMetrics, TrainingState
from cloning.training.task import Task

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_CUSTOM_CODE_FIELD = "custom_code"
_MAX_LISTED_MISMATCHES = 4


class CheckpointMismatchError(CloningError):
    """A checkpoint belongs to another run. `fields` names what differs, if the checkpoint stores that."""

    def __init__(self, message: str, fields: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.fields = tuple(fields)


@dataclass(frozen=True)
class Checkpoint:
    """A run's state, with the config and the data that a run must have to continue from it."""

    format_version: int
    config: Mapping[str, object]
    data_fingerprint: Mapping[str, object]
    state: TrainingState = field(default_factory=TrainingState)
    # Set if a release that wrote format 1 started the run. Later checkpoints retain it, so that a second resume
    # also selects that release's settings and data.
    legacy_hash: str | None = None

    @classmethod
    def for_task(cls, task: Task) -> Self:
        """Return the checkpoint of a run that has not started."""
        return cls(FORMAT_VERSION, task.config, task.data_fingerprint)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path, allow_pickle=False) as archive:
                header = migrations.migrate_checkpoint_header(json.loads(archive["header"].item()))
                if header["format_version"] > FORMAT_VERSION:
                    raise CloningError(
                        f"{path} has checkpoint format {header['format_version']}, and this release reads up to "
                        f"{FORMAT_VERSION}; upgrade cloning, or train without `resume=True`"
                    )
                arrays = [archive[f"arr_{index}"] for index in range(len(archive) - 1)]
            return cls._from_header(header, arrays)
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            raise CloningError(f"{path} is damaged; train without `resume=True`") from None

    @classmethod
    def _from_header(cls, header: Mapping[str, Any], arrays: list[np.ndarray]) -> Self:
        variable_count = header["variables"]
        state = TrainingState(
            history=[EpochMetrics.from_dict(epoch) for epoch in header["history"]],
            variables=arrays[:variable_count],
            best_weights=arrays[variable_count:],
        )
        return cls(
            format_version=header["format_version"],
            config=dict(header["config"]),
            data_fingerprint=dict(header["data_fingerprint"]),
            state=state,
            legacy_hash=header["legacy_hash"],
        )

    def save(self, path: Path) -> None:
        state = self.state
        header = {
            "format_version": self.format_version,
            "config": self.config,
            "data_fingerprint": self.data_fingerprint,
            "legacy_hash": self.legacy_hash,
            "history": [epoch.to_dict() | {"segment_costs": epoch.segment_costs} for epoch in state.history],
            "variables": len(state.variables),
        }
        # A file that exists before the first epoch ends belongs to another run.
        is_first_epoch = len(state.history) == 1
        with (
            replace_atomically(path, keep_previous=is_first_epoch) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            np.savez(file, *state.variables, *state.best_weights, header=json.dumps(header))


def create_run_config(recipe: Settings, custom_code: str = "", **task_fields: object) -> dict[str, object]:
    """Return a value for `Task.config`.

    `custom_code` identifies the network, augmentation steps and initial weights that the caller supplied.
    """
    return {**recipe.to_dict(), _CUSTOM_CODE_FIELD: custom_code, **task_fields}


def load_task_checkpoint(model_path: Path, task: Task) -> Checkpoint:
    """Load the checkpoint beside `model_path`, or return an empty one if there is none.

    Raise `CheckpointMismatchError` if it has another config or data fingerprint than `task`.
    """
    path = get_checkpoint_path(model_path)
    if not path.exists():
        logger.info("No checkpoint of %s was found, so training starts from the first epoch.", model_path)
        return Checkpoint.for_task(task)
    checkpoint = Checkpoint.load(path)
    if checkpoint.format_version == migrations.HASH_ONLY_FORMAT_VERSION:
        checkpoint = _adopt_task_config(checkpoint, task, path)
    _check_matches_task(checkpoint, task, path)
    logger.info("Resuming after epoch %d.", len(checkpoint.state.history))
    return checkpoint


def read_legacy_hash(model_path: Path) -> str | None:
    """Return `Checkpoint.legacy_hash` for the checkpoint beside `model_path`, or None if there is no checkpoint."""
    path = get_checkpoint_path(model_path)
    return Checkpoint.load(path).legacy_hash if path.exists() else None


def delete_checkpoint(model_path: Path) -> None:
    """Delete the checkpoint beside `model_path`, and any partial files from interrupted writes of it."""
    path = get_checkpoint_path(model_path)
    path.unlink(missing_ok=True)
    remove_partial_files(path)


def _adopt_task_config(checkpoint: Checkpoint, task: Task, path: Path) -> Checkpoint:
    """Fill in what a format 1 checkpoint does not store, if its hash is that of `task`."""
    if checkpoint.legacy_hash != migrations.hash_legacy_identity(task.get_legacy_identity()):
        raise CheckpointMismatchError(
            f"{path} is from other data or settings, which its format does not record; "
            "repeat the original command, or train without `resume=True`"
        )
    return replace(checkpoint, config={**task.config, **checkpoint.config}, data_fingerprint=task.data_fingerprint)


def _check_matches_task(checkpoint: Checkpoint, task: Task, path: Path) -> None:
    data_fields = _find_differing_keys(checkpoint.data_fingerprint, task.data_fingerprint)
    config_fields = _find_differing_keys(checkpoint.config, task.config)
    if not data_fields and not config_fields:
        return
    differences = [f"other {name.replace('_', ' ')}" for name in data_fields]
    differences += [_describe_mismatch(name, checkpoint.config, task.config) for name in config_fields]
    listed = "; ".join(differences[:_MAX_LISTED_MISMATCHES])
    if len(differences) > _MAX_LISTED_MISMATCHES:
        listed += f"; and {len(differences) - _MAX_LISTED_MISMATCHES} more"
    raise CheckpointMismatchError(
        f"{path} is from other data or settings ({listed}); repeat those, or train without `resume=True`",
        [*data_fields, *config_fields],
    )


def _find_differing_keys(stored: Mapping[str, object], current: Mapping[str, object]) -> list[str]:
    """Compare as JSON, in which a tuple equals a list, NaN equals NaN and 1 equals 1.0."""

    def normalize_value(value: object) -> object:
        return json.loads(json.dumps(value), parse_constant=str)

    return [
        key for key in {**current, **stored} if normalize_value(stored.get(key)) != normalize_value(current.get(key))
    ]


def _describe_mismatch(name: str, stored: Mapping[str, object], current: Mapping[str, object]) -> str:
    if name == _CUSTOM_CODE_FIELD:
        return "another network or augmentation"
    if isinstance(stored.get(name), dict):
        return f"another {name.replace('_', ' ')}"
    return f"{name} was {json.dumps(stored.get(name))} and is now {json.dumps(current.get(name))}"
