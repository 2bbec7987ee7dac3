"""Hyperparameter search with Optuna. A task supplies the base recipe, the search space and the objective."""

import gc
import hashlib
import itertools
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import optuna
import pandas
from optuna.distributions import FloatDistribution
from optuna.exceptions import StorageInternalError
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from cloning.errors import CloningError
from cloning.files.atomic import check_output_conflicts, check_writable
from cloning.process.logs import suppress_logger
from cloning.results import Result
from cloning.training import migrations
from cloning.training.search_storage import is_database_url, open_storage
from cloning.training.settings import Settings
from cloning.training.state import EpochMetrics
from cloning.training.task import DivergenceError

logger = logging.getLogger(__name__)

type SearchSpace = Mapping[str, tuple[float, float]]
type Objective[RecipeT] = Callable[[RecipeT, Callable[[EpochMetrics], None]], float]

_STUDY_NAME_PREFIX = "v2-"  # the version of the config that a study stores
_CONFIG_ATTRIBUTE = "config"
_BASE_TRIAL_ATTRIBUTE = "is_base_recipe"


@dataclass(frozen=True)
class Study[RecipeT: Settings]:
    """The definition of a search."""

    base: RecipeT
    space: SearchSpace  # each field's range, before it is widened to include the value in `base`
    objective: Objective[RecipeT]  # `objective(recipe, after_epoch)` trains, and returns the validation cost


@dataclass(frozen=True, repr=False)
class SearchResult(Result):
    """The best trial of a search, and a table of all finished trials."""

    out: Path
    trials: int
    pruned: int
    cost: float
    settings: dict[str, float]  # the best trial's values of the searched fields
    table: pandas.DataFrame  # a row for each finished trial, with its settings and cost
    network: str | None = None  # the custom network, which a recipe cannot name
    start_from: Path | None = None  # the model that every trial fine-tuned

    @override
    def format_lines(self) -> Iterable[str]:
        yield f"Best of {self.trials} trials ({self.pruned} stopped early): cost {self.cost:.4g}"
        yield format_settings(self.settings)
        arguments = {"recipe": self.out, "network": self.network, "start_from": self.start_from}
        keywords = [f"`{name}={str(value)!r}`" for name, value in arguments.items() if value]
        yield f"Train with it by adding: {' '.join(keywords)}"

    @override
    def as_dict(self) -> dict[str, Any]:
        return {
            "trials": self.trials,
            "pruned": self.pruned,
            "cost": self.cost,
            "settings": self.settings,
            "out": self.out,
        }

    def _repr_html_(self) -> str:
        return str(self.table.to_html())


def check_search_paths(out: Path, storage: str, inputs: Iterable[object]) -> None:
    """Raise if the recipe cannot be written at `out`, or if it or `storage` would overwrite one of `inputs`."""
    check_writable(out)
    check_output_conflicts([out, None if is_database_url(storage) else storage], inputs)
    if out.suffix != ".json":
        raise CloningError(f"{out}: the recipe's file name must end in .json")


def run_search[RecipeT: Settings](
    study: Study[RecipeT],
    data_fingerprint: object,
    storage: str,
    trial_count: int,
    out: Path,
    legacy_studies: Iterable[Study[RecipeT]] = (),
) -> SearchResult:
    """Run trials until `storage` holds `trial_count` finished ones of `study`, and save the best recipe at `out`.

    Workers with the same base recipe, space and `data_fingerprint` (any JSON value without paths) share their trials.
    `legacy_studies` are what the same command meant in earlier releases. If `storage` holds one of them and not
    `study`, that one continues. They are iterated only if `storage` has studies from an earlier release.
    """
    try:
        with suppress_logger("optuna"):
            study, stored_study = _open_study(storage, study, data_fingerprint, legacy_studies)
            _run_trials(stored_study, study, trial_count)
        trials = _get_finished_trials(stored_study)
        if all(trial.state != TrialState.COMPLETE for trial in trials):
            raise CloningError(f"every trial diverged; set `trials` to more than {len(trials)}")
        best_trial = stored_study.best_trial
    except (SQLAlchemyError, StorageInternalError) as error:
        cause = _get_first_line(error)
        raise CloningError(f"the search's database was lost ({cause}); repeat the command to resume") from None
    base_values = {name: getattr(study.base, name) for name in study.space}
    best_values = base_values | best_trial.params
    study.base.changed(best_values).save(out)
    return SearchResult(
        out=out,
        trials=len(trials),
        pruned=sum(trial.state == TrialState.PRUNED for trial in trials),
        cost=best_trial.values[0],
        settings=best_values,
        table=_tabulate_trials(trials, base_values),
    )


def format_settings(settings: Mapping[str, object]) -> str:
    return " ".join(
        f"{name}={value:.3g}" if type(value) is float else f"{name}={value}" for name, value in settings.items()
    )


def _open_study[RecipeT: Settings](
    storage: str, study: Study[RecipeT], data_fingerprint: object, legacy_studies: Iterable[Study[RecipeT]]
) -> tuple[Study[RecipeT], optuna.Study]:
    """Return the definition that applies, and its study in `storage`, which is created if necessary."""
    config = {"base": study.base.to_dict(), "space": dict(study.space), "data_fingerprint": data_fingerprint}
    name = _STUDY_NAME_PREFIX + hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()[:16]
    with _report_open_errors():
        backend = open_storage(storage)
        stored_names = optuna.get_all_study_names(backend)
    if name not in stored_names and not all(stored.startswith(_STUDY_NAME_PREFIX) for stored in stored_names):
        for candidate in itertools.chain([study], legacy_studies):
            legacy_name = migrations.compute_legacy_study_name(candidate.base, candidate.space, data_fingerprint)
            if legacy_name in stored_names:
                return candidate, _load_study(backend, legacy_name)
    stored_study = _load_study(backend, name)
    if _CONFIG_ATTRIBUTE not in stored_study.user_attrs:
        stored_study.set_user_attr(_CONFIG_ATTRIBUTE, config)
    return study, stored_study


def _load_study(backend: optuna.storages.BaseStorage, name: str) -> optuna.Study:
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2)
    with _report_open_errors():
        return optuna.create_study(storage=backend, study_name=name, pruner=pruner, load_if_exists=True)


@contextmanager
def _report_open_errors() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        cause = error.__cause__ or error
        raise CloningError(f"the search's database needs a driver ({cause}); install it with pip") from None
    except (SQLAlchemyError, StorageInternalError, ValueError, KeyError, RuntimeError) as error:
        # The message omits the URL, which may contain a password.
        raise CloningError(f"the search's storage cannot be opened: {_get_first_line(error)}") from None


def _run_trials[RecipeT: Settings](stored_study: optuna.Study, study: Study[RecipeT], trial_count: int) -> None:
    base = study.base
    distributions = {name: _create_distribution(base, name, *bounds) for name, bounds in study.space.items()}
    # Optuna cannot store 0 for a log-scale parameter, so the base trial omits it and takes the recipe's value.
    base_distributions = {
        name: distribution for name, distribution in distributions.items() if distribution.low <= getattr(base, name)
    }
    base_params = {name: getattr(base, name) for name in base_distributions}

    def run_next_trial() -> None:
        trial = stored_study.ask()
        is_base = _BASE_TRIAL_ATTRIBUTE in trial.user_attrs
        params = {
            name: trial.suggest_float(name, distribution.low, distribution.high, log=distribution.log)
            for name, distribution in (base_distributions if is_base else distributions).items()
        }
        values = {name: params.get(name, getattr(base, name)) for name in study.space}
        logger.info("Trial %d: %s", trial.number + 1, format_settings(values))
        _run_trial(stored_study, trial, base.changed(values), study.objective, can_prune=not is_base)

    # One worker runs the base recipe to completion, so the result is never worse than it.
    stored_study.enqueue_trial(base_params, {_BASE_TRIAL_ATTRIBUTE: True}, skip_if_exists=True)
    while len(_get_finished_trials(stored_study)) < trial_count:
        run_next_trial()
    if all(trial.params != base_params for trial in _get_finished_trials(stored_study)):
        # If it is not waiting, the worker that took the base trial was killed or is still running it.
        if not stored_study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            stored_study.enqueue_trial(base_params, {_BASE_TRIAL_ATTRIBUTE: True})
        run_next_trial()


def _create_distribution(base: Settings, name: str, low: float, high: float) -> FloatDistribution:
    """Widen `low`..`high` to include the value of `name` in `base`, within the constraint of that field."""
    # The scale follows the declared range, because Optuna rejects a change of scale within a stored study.
    is_log = 0 < low <= high / 10
    value = getattr(base, name)
    if value > 0 or not is_log:
        low = min(low, value)
    high = max(high, value)
    constraint = base.get_constraints()[name]
    return FloatDistribution(max(low, constraint.low), min(high, constraint.high), log=is_log)


def _run_trial[RecipeT](
    stored_study: optuna.Study, trial: optuna.Trial, recipe: RecipeT, objective: Objective[RecipeT], can_prune: bool
) -> None:
    """Run `objective` and record its outcome. `Study.optimize` would mask a lost database with an error of its own."""

    def report_epoch(epoch: EpochMetrics) -> None:
        trial.report(epoch.scores["cost"], epoch.number)
        if can_prune and trial.should_prune():
            raise optuna.TrialPruned

    cost = None
    state = TrialState.FAIL
    try:
        cost = objective(recipe, report_epoch)
        state = TrialState.COMPLETE
    except optuna.TrialPruned:
        state = TrialState.PRUNED
    except DivergenceError:
        logger.info("The trial diverged.")
        state = TrialState.PRUNED
    finally:
        stored_study.tell(trial, cost, state)
    gc.collect()  # Keras models have reference cycles


def _get_finished_trials(stored_study: optuna.Study) -> list[FrozenTrial]:
    return stored_study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))


def _tabulate_trials(trials: Iterable[FrozenTrial], base_values: Mapping[str, float]) -> pandas.DataFrame:
    rows = [
        {
            "trial": trial.number + 1,
            "cost": trial.value,
            "stopped_early": trial.state == TrialState.PRUNED,
            **base_values,
            **trial.params,
        }
        for trial in trials
    ]
    return pandas.DataFrame(rows).set_index("trial")


def _get_first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
