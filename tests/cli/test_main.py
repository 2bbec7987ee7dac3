"""Help, usage errors and exit statuses of the entry point."""

import json
import logging
import subprocess
import sys
from dataclasses import dataclass

import pytest

import cloning
from cloning.cli.commands import COMMANDS, signs
from cloning.errors import CloningError
from cloning.report.page import Page
from cloning.results import ReportResult, format_json

COMMAND_NAMES = [
    *(command.name for command in COMMANDS),
    "signs",
    *(f"signs {command.name}" for command in signs.COMMANDS),
]
HELP_SCRIPT = """
import sys
from cloning.cli.main import main
for name in sys.argv[1:]:
    try:
        main([*name.split(), "--help"])
    except SystemExit as error:
        assert error.code == 0
assert not {"numpy", "cv2", "tensorflow", "flask", "matplotlib"} & set(sys.modules)
"""
LIBRARY_MESSAGE = "set `steering_scale=25`"
TRANSLATED_MESSAGE = "set --steering-scale 25"
BACKTICKED_FILE_NAME = "my `steering_centre` laps"


@dataclass(repr=False)
class StubResult(ReportResult):
    def format_lines(self):
        return [f"{BACKTICKED_FILE_NAME} needs a scale; {LIBRARY_MESSAGE}"]

    def as_dict(self):
        return {"source": BACKTICKED_FILE_NAME, "advice": [{"topic": "`report`", "text": LIBRARY_MESSAGE}]}

    def build_page(self):
        return Page("Stub")


@pytest.fixture
def stub_inspect(monkeypatch):
    """Make `inspect` log a warning and return a `StubResult`, without reading a recording."""

    def inspect_recording(recording, report=None):
        logging.getLogger("cloning.stub").warning("the log has no unit; %s", LIBRARY_MESSAGE)
        return StubResult().save_report_if_requested(report)

    monkeypatch.setattr("cloning.recordings.reader.read_recording", lambda source: source)
    monkeypatch.setattr("cloning.workflows.inspect.inspect", inspect_recording)


def test_help_covers_every_command_without_heavy_imports():
    process = subprocess.run([sys.executable, "-c", HELP_SCRIPT, *COMMAND_NAMES], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert [name for name in COMMAND_NAMES if f"usage: cloning {name}" not in process.stdout] == []


@pytest.mark.parametrize("arguments", [[], ["signs"]])
def test_main_prints_help_without_a_command(run_cli, arguments):
    exit_status, stdout, _ = run_cli(*arguments)
    assert exit_status == 0
    assert " ".join(["usage: cloning", *arguments]) in stdout


def test_every_command_has_a_public_function():
    assert {command.name for command in COMMANDS} - set(dir(cloning)) == {"cache"}
    assert {command.name.replace("-", "_") for command in signs.COMMANDS} == set(dir(cloning.signs))


@pytest.mark.parametrize(
    ("command_line", "expected_text"),
    [
        ("fly", "invalid choice"),
        ("record", "--out"),
        ("record --out laps --laps 1.5", "an integer from 1 to 1000, got 1.5"),
        ("record --out laps --speed nan", "a number from 1 to 30, got nan"),
        ("train --data laps --samples 0", "--samples"),
        ("signs predict", "see `cloning signs predict --help`"),
    ],
)
def test_usage_error_is_one_line(run_cli, command_line, expected_text):
    exit_status, _, stderr = run_cli(*command_line.split())
    [line] = stderr.splitlines()
    assert exit_status == 2
    assert line.startswith("error: ")
    assert expected_text in line


def test_error_names_flags_and_keeps_file_names(run_cli, monkeypatch):
    def raise_unit_error(source):
        raise CloningError(f"{source} has no unit; {LIBRARY_MESSAGE}")

    monkeypatch.setattr("cloning.recordings.reader.read_recording", raise_unit_error)
    exit_status, _, stderr = run_cli("inspect", BACKTICKED_FILE_NAME)
    assert exit_status == 2
    assert stderr == f"error: {BACKTICKED_FILE_NAME} has no unit; {TRANSLATED_MESSAGE}\n"


@pytest.mark.usefixtures("stub_inspect")
def test_text_log_and_report_name_flags(run_cli, tmp_path):
    _, stdout, stderr = run_cli("inspect", "laps", "--report", tmp_path / "report.html")
    assert stdout == f"{BACKTICKED_FILE_NAME} needs a scale; {TRANSLATED_MESSAGE}\n"
    assert TRANSLATED_MESSAGE in stderr
    assert TRANSLATED_MESSAGE in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("stub_inspect")
def test_json_names_flags_in_messages_only(run_cli):
    _, output, _ = run_cli("inspect", "laps", "--json")
    assert output == {"source": BACKTICKED_FILE_NAME, "advice": [{"topic": "`report`", "text": TRANSLATED_MESSAGE}]}


@pytest.mark.usefixtures("stub_inspect")
def test_translation_ends_with_the_command(run_cli):
    run_cli("inspect", "laps")
    assert json.loads(format_json({"text": LIBRARY_MESSAGE})) == {"text": LIBRARY_MESSAGE}
