"""The `evaluate` function, on directories of submissions."""

import csv
import shutil
import zipfile

import pytest

import cloning
from cloning.arguments import UnusedArgumentError
from tests.evaluation.support import stub_camera_frame, write_constant_model
from tests.model_files import write_steering_model
from tests.models.importers.drive_scripts.support import build_script
from tests.simulator.support import make_short_track
from tests.synthetic_road import write_recording


@pytest.fixture(scope="module")
def short_recording(tmp_path_factory):
    return cloning.read_recording(write_recording(tmp_path_factory.mktemp("laps") / "laps", row_count=12))


def test_evaluate_applies_each_students_preprocessing(tmp_path, short_recording):
    class_directory = tmp_path / "class"
    for student in ("ana/project/nets", "bo", "cy", "di", "ed", "flo", "gus"):
        (class_directory / student).mkdir(parents=True)
    write_steering_model(class_directory / "ana/project/nets/model.h5", (80, 160, 3))
    (class_directory / "ana/project/nets/old.h5").write_text("invalid")
    (class_directory / "ana/project/drive.py").write_text(build_script("x = np.asarray(image)[::2, ::2]"))
    write_steering_model(class_directory / "bo/mine.h5", (10, 20, 3))
    (class_directory / "bo/mine.spec").write_text("resize=20x10")
    write_steering_model(class_directory / "cy/model.h5", (66, 200, 3))
    write_steering_model(class_directory / "di/model.h5")
    write_steering_model(class_directory / "flo/model.h5", (9, 9, 3))
    with zipfile.ZipFile(class_directory / "gus/model.pth", "w") as archive:
        archive.writestr("model/data.pkl", b"")

    result = cloning.evaluate(class_directory, short_recording, preprocess_for={"cy": "naoki"}, pictures=False)
    records = {record.name: record for record in result.records}
    expected_specs = {"ana": "crop=::2,::2", "bo": "resize=20x10", "cy": "naoki", "di": None}
    assert {name: record.preprocess for name, record in records.items() if not record.error} == expected_specs
    assert {records[name].rank for name in expected_specs} == {1}
    assert "no model" in records["ed"].error
    assert "9x9" in records["flo"].error
    assert "`preprocess_for['flo']" in records["flo"].error
    assert "PyTorch" in records["gus"].error


def test_evaluate_reports_track_conditions_and_pools_seeds(tmp_path, monkeypatch):
    stub_camera_frame(monkeypatch)
    for seed, steering in enumerate((0.1, -0.1)):
        write_constant_model(tmp_path / "runs" / f"{seed}.h5", steering, recipe={"seed": seed, "samples": 9})
    shutil.copy(tmp_path / "runs/0.h5", tmp_path / "runs/copy.h5")
    csv_path = tmp_path / "grades.csv"
    report_path = tmp_path / "grades.html"
    result = cloning.evaluate(
        tmp_path / "runs",
        track=make_short_track(),
        speed_mph=30,
        weather=["clear", "fog"],
        pictures=False,
        csv=csv_path,
    )
    result.save_report(report_path)

    expected_conditions = "1 lap of short at 30 mph, no delay, fog"
    assert expected_conditions in repr(result)
    assert expected_conditions in report_path.read_text(encoding="utf-8")
    with csv_path.open(encoding="utf-8") as file:
        conditions = [row["conditions"] for row in csv.DictReader(file) if row["source"] == "short (fog)"]
    assert conditions == [expected_conditions] * 4

    first_row, second_row, _ = (row for row in result.as_dict() if row["weather"] == "fog")
    assert first_row["seeds"]["models"] == ("0.h5", "1.h5")
    assert first_row["seeds"]["mean"] == (first_row["departures"] + second_row["departures"]) / 2
    assert "2 seeds" in repr(result)


def test_evaluate_numbers_two_paths_to_same_file(tmp_path, short_recording):
    write_steering_model(tmp_path / "a.h5")
    result = cloning.evaluate([f"{tmp_path}/a.h5", f"{tmp_path}/./a.h5"], short_recording, pictures=False)
    assert [(record.name, record.rank) for record in result.records] == [("a.h5", 1), ("a.h5 (2)", 1)]


@pytest.mark.parametrize(
    ("arguments", "unused_name"),
    [
        ({"data": "laps", "laps": 1}, "laps"),
        ({"data": "laps", "weather": "fog"}, "weather"),
        ({"track": "lake", "strict": True}, "strict"),
        ({"track": "lake", "weather": "fog", "dusk": True}, "dusk"),
    ],
)
def test_evaluate_rejects_option_that_applies_to_no_source(arguments, unused_name):
    with pytest.raises(UnusedArgumentError) as error:
        cloning.evaluate("model.h5", **arguments)
    assert error.value.name == unused_name
