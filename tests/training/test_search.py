import os
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from types import SimpleNamespace

import optuna
import pytest
import sqlalchemy

from cloning.errors import CloningError
from cloning.signs.recipe import SignRecipe
from cloning.steering.recipe import RECIPES, Recipe
from cloning.training.migrations import compute_legacy_study_name
from cloning.training.search import Study, run_search
from cloning.training.settings import load_recipe
from cloning.training.state import EpochMetrics
from cloning.training.task import DivergenceError

BALANCE_SPACE = {"balance": (0.0, 1.0)}
# In the mode "synchronized", two workers wait for each other. In "crash", the worker exits in its second trial.
WORKER_PROGRAM = """
import os, sys, time
from pathlib import Path
from cloning.steering.recipe import Recipe
from cloning.training.search import Study; from cloning.training.search import run_search
from cloning.training.state import EpochMetrics

directory, trial_count, mode, storage = sys.argv[1:]
directory = Path(directory)

def wait_at_barrier(name):
    (directory / f"{name} {os.getpid()}").touch()
    while mode == "synchronized" and len(list(directory.glob(f"{name} *"))) < 2:
        time.sleep(0.001)

def compute_cost(recipe, after_epoch):
    print("trial", flush=True)
    if mode == "crash" and recipe.balance != Recipe().balance:
        os._exit(9)
    wait_at_barrier("training")
    cost = abs(recipe.balance - 0.8)
    for number in range(1, 5):
        after_epoch(EpochMetrics(number, 0, 0, {"cost": cost}))
    return cost

import alembic.migration, sqlalchemy.orm  # before the barrier, so that the workers open the storage together
wait_at_barrier("starting")
study = Study(Recipe(), {"balance": (0.0, 1.0)}, compute_cost)
result = run_search(study, 1, storage, int(trial_count), directory / "best.json")
print(result.trials, result.pruned)
"""


@pytest.fixture(autouse=True)
def skip_garbage_collection(monkeypatch):
    """Skip the collection after each trial, which is slow once TensorFlow is imported. These trials build no model."""
    monkeypatch.setattr("cloning.training.search.gc", SimpleNamespace(collect=lambda: 0))


@pytest.fixture(params=["file", "sqlite", "postgresql"])
def empty_storage(request, tmp_path):
    if request.param != "postgresql":
        yield f"sqlite:///{tmp_path / 'study.db'}" if request.param == "sqlite" else tmp_path / "study.log"
        return
    if "CLONING_TEST_POSTGRES" not in os.environ:
        pytest.skip("set CLONING_TEST_POSTGRES to the URL of a PostgreSQL server in which databases may be created")
    server = sqlalchemy.create_engine(os.environ["CLONING_TEST_POSTGRES"], isolation_level="AUTOCOMMIT")
    database_name = f"search_{uuid.uuid4().hex}"
    with server.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {database_name}")
        yield server.url.set(database=database_name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {database_name} WITH (FORCE)")


def start_worker(directory, trial_count, mode, storage=None):
    arguments = [directory, str(trial_count), mode, storage or directory / "study.log"]
    return subprocess.Popen([sys.executable, "-c", WORKER_PROGRAM, *arguments], stdout=subprocess.PIPE, text=True)


def search_study(directory, study, trial_count, legacy_studies=()):
    return run_search(study, 1, str(directory / "study.log"), trial_count, directory / "best.json", legacy_studies)


def search_balance(directory, objective, trial_count):
    return search_study(directory, Study(Recipe(), BALANCE_SPACE, objective), trial_count)


def record_trial_recipes(directory, base, space, trial_count):
    """Run a search in which only `base` has cost 0. Return the recipe of each trial, and the result."""
    recipes = []

    def compute_cost(recipe, after_epoch):
        recipes.append(recipe)
        return float(recipe != base)

    return recipes, search_study(directory, Study(base, space, compute_cost), trial_count)


def interrupt_trial(recipe, after_epoch):
    raise KeyboardInterrupt(recipe.balance)


def open_journal(directory):
    return optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(directory / "study.log")))


@pytest.mark.slow
def test_run_search_shares_study_between_simultaneous_workers(tmp_path, empty_storage):
    workers = [start_worker(tmp_path, 30, "synchronized", empty_storage) for _ in range(2)]
    try:
        outputs = [worker.communicate(timeout=60)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    trial_counts = [output.count("trial") for output in outputs]
    assert min(trial_counts) >= 1
    assert sum(trial_counts) in (30, 31)
    pruned_count = int(outputs[0].split()[-1])
    assert pruned_count > 0
    assert load_recipe(str(tmp_path / "best.json"), RECIPES).balance == pytest.approx(0.8, abs=0.2)


@pytest.mark.slow
def test_run_search_resumes_after_worker_crash(tmp_path):
    assert start_worker(tmp_path, 3, "crash").communicate()[0] == "trial\ntrial\n"
    assert start_worker(tmp_path, 3, "normal").communicate()[0] == "trial\ntrial\n3 0\n"


def test_run_search_gives_second_worker_another_recipe_while_base_trial_runs(tmp_path):
    def start_second_worker(recipe, after_epoch):
        with pytest.raises(KeyboardInterrupt) as interruption:
            search_balance(tmp_path, interrupt_trial, 1)
        assert recipe.balance == Recipe().balance != interruption.value.args[0]
        return 0.0

    assert search_balance(tmp_path, start_second_worker, 1).trials == 1


def test_run_search_repeats_interrupted_base_trial_last(tmp_path):
    balances = []

    def compute_cost(recipe, after_epoch):
        balances.append(recipe.balance)
        return abs(recipe.balance - Recipe().balance)

    with pytest.raises(KeyboardInterrupt):
        search_balance(tmp_path, interrupt_trial, 3)
    for _ in range(2):
        assert search_balance(tmp_path, compute_cost, 3).cost == 0
    assert balances.index(Recipe().balance) == len(balances) - 1 == 3


def test_run_search_prunes_trial_that_is_worse_than_median(tmp_path):
    costs = iter(range(4))

    def report_rising_cost(recipe, after_epoch):
        cost = next(costs)
        for number in range(1, 5):
            after_epoch(EpochMetrics(number, 0, 0, {"cost": cost}))
        return cost

    assert search_balance(tmp_path, report_rising_cost, 4).table["stopped_early"].tolist() == [False] * 3 + [True]


def test_run_search_continues_after_diverged_trial(tmp_path):
    def diverge_for_base_recipe(recipe, after_epoch):
        if recipe.balance == Recipe().balance:
            raise DivergenceError
        return recipe.balance

    with pytest.raises(CloningError, match="every trial diverged"):
        search_balance(tmp_path, diverge_for_base_recipe, 1)
    for _ in range(2):
        result = search_balance(tmp_path, diverge_for_base_recipe, 3)
        assert (result.trials, result.pruned) == (3, 1)


def test_run_search_reports_database_lost_during_trial(tmp_path):
    def drop_trials_table(recipe, after_epoch):
        with closing(sqlite3.connect(tmp_path / "study.db")) as database:
            database.execute("DROP TABLE trials")
        return 0.0

    study = Study(Recipe(), BALANCE_SPACE, drop_trials_table)
    with pytest.raises(CloningError, match="database was lost"):
        run_search(study, 1, f"sqlite:///{tmp_path / 'study.db'}", 1, tmp_path / "best.json")


def test_run_search_does_not_append_to_other_file(tmp_path):
    (tmp_path / "study.log").write_text("notes")
    with pytest.raises(CloningError, match="not a search journal"):
        search_balance(tmp_path, interrupt_trial, 1)
    assert (tmp_path / "study.log").read_text() == "notes"


@pytest.mark.parametrize(
    ("base", "name", "bounds"),
    [
        (Recipe(lookahead_m=5.7), "lookahead_m", (7.0, 15.0)),
        (Recipe(bend_per_m=0.039), "bend_per_m", (0.0, 0.03)),
        (Recipe(heading_rad=0.3), "heading_rad", (0.15, 0.6)),  # 0.3 is the limit of the field
        (SignRecipe(weight_decay=0), "weight_decay", (3e-3, 0.3)),  # log scale
    ],
)
def test_run_search_runs_unchanged_base_recipe_first_and_once(tmp_path, base, name, bounds):
    recipes, result = record_trial_recipes(tmp_path, base, {name: bounds}, 4)
    assert [recipe == base for recipe in recipes] == [True, False, False, False]
    assert result.settings == {name: getattr(base, name)}
    assert load_recipe(str(result.out), {"default": type(base)()}) == base
    assert record_trial_recipes(tmp_path, base, {name: bounds}, 4)[0] == []


def test_run_search_stores_config_and_ignores_legacy_studies_for_new_storage(tmp_path):
    for seed in range(2):
        study = Study(Recipe(seed=seed), BALANCE_SPACE, lambda recipe, after_epoch: 0.0)
        search_study(tmp_path, study, 1, legacy_studies=map(pytest.fail, ["legacy studies were listed"]))
    summaries = optuna.get_all_study_summaries(open_journal(tmp_path))
    assert [Recipe(**summary.user_attrs["config"]["base"]) for summary in summaries] == [Recipe(), Recipe(seed=1)]


def test_run_search_continues_stored_legacy_study(tmp_path):
    legacy_study = Study(Recipe(keep_lane=False), BALANCE_SPACE, lambda recipe, after_epoch: 0.0)
    name = compute_legacy_study_name(legacy_study.base, BALANCE_SPACE, 1)
    optuna.create_study(storage=open_journal(tmp_path), study_name=name)
    result = search_study(tmp_path, Study(Recipe(), BALANCE_SPACE, interrupt_trial), 1, [legacy_study])
    assert load_recipe(str(result.out), RECIPES) == legacy_study.base


def test_run_search_adds_base_recipe_to_legacy_journal_with_clamped_trial(tmp_path):
    base = Recipe(lookahead_m=1.0)  # 1..15 would be a log scale, unlike the stored 7..15
    space = {"lookahead_m": (7.0, 15.0)}
    study = optuna.create_study(storage=open_journal(tmp_path), study_name=compute_legacy_study_name(base, space, 1))
    study.enqueue_trial({"lookahead_m": 7.0})
    study.optimize(lambda trial: trial.suggest_float("lookahead_m", 7.0, 15.0), n_trials=1)

    recipes, result = record_trial_recipes(tmp_path, base, space, 1)
    assert recipes == [base]
    assert result.table["lookahead_m"].tolist() == [7.0, 1.0]
