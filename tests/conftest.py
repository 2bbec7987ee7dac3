import json
import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# oneDNN costs more to initialize than it saves in runs this short. .ci/run also trains with it enabled.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLONING_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(scope="session", autouse=True)
def reduce_gain_sample_count():
    """Measure gains on 40 rows: the synthetic road is uniform, so more rows only add run time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cloning.evaluation.gains.GAIN_SAMPLE_COUNT", 40)
        yield


@pytest.fixture(scope="session")
def real_data_directory():
    """Return the directory of public recordings, logs and models, or skip the test."""
    directory = Path(os.environ.get("CLONING_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("set CLONING_TEST_DATA to a directory of real data")
    return directory


@pytest.fixture(scope="session")
def recording_directory(tmp_path_factory):
    from tests.synthetic_road import write_recording

    return write_recording(tmp_path_factory.mktemp("drives") / "tour d'été", row_count=300)


@pytest.fixture(scope="session")
def centered_recording(recording_directory):
    from cloning.recordings.reader import read_recording

    return read_recording(recording_directory)


@pytest.fixture(scope="session")
def right_lane_recording(tmp_path_factory):
    """Return a recording that follows the center of the right lane."""
    from cloning.recordings.reader import read_recording
    from tests.synthetic_road import write_recording

    return read_recording(
        write_recording(tmp_path_factory.mktemp("drives") / "lane", row_count=300, minute=20, lane_m=1.75)
    )


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs `cloning ...` and returns its exit status, stdout (parsed with --json) and stderr."""
    from cloning.cli.main import main

    def run_command(*arguments):
        try:
            exit_status = main([str(argument) for argument in arguments])
        except SystemExit as error:
            exit_status = error.code
        stdout, stderr = capsys.readouterr()
        if "--json" in arguments and stdout:
            return exit_status, json.loads(stdout), stderr
        return exit_status, stdout, stderr

    return run_command


@pytest.fixture(autouse=True)
def reset_logger():
    """Remove the handler that the CLI binds to the captured stderr of one test."""
    yield
    logger = logging.getLogger("cloning")
    logger.handlers = []
    logger.propagate = True


@pytest.fixture
def disable_reports(monkeypatch):
    """Skip the HTML report, which takes longer to render than a short training run."""
    monkeypatch.setattr("cloning.training.result.TrainingResult.save_report", lambda *_, **__: None)
