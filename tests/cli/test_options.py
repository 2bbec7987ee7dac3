"""An option either has an effect or is rejected, and no output overwrites an input or another output."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from cloning.files.paths import get_shipped_model_path
from tests.model_files import FRAME_SHAPE, make_sequential, make_steering_layers, write_h5, write_steering_model
from tests.recordings.support import make_tub
from tests.signs.support import draw_sign, save_image, write_class_directories
from tests.synthetic_road import write_recording

# Each command line, and a pattern for the argument or value that its error must name.
EXPECTED_ERRORS = {
    "evaluate shipped.h5 --data laps --speed 15": "--speed would have no effect",
    "evaluate shipped.h5 --data laps --laps 1": "--laps would have no effect",
    "evaluate shipped.h5 --data laps --fog": "--fog would have no effect",
    "evaluate shipped.h5 --data laps --dusk": "--dusk would have no effect",
    "evaluate shipped.h5 --data tub --delay 100": "--delay would have no effect",
    "evaluate shipped.h5 --data tub --strict": "--strict would have no effect",
    "evaluate shipped.h5 --track lake --strict": "--strict would have no effect",
    "evaluate shipped.h5 --track lake --camera-pitch 0": "--camera-pitch would have no effect",
    "evaluate shipped.h5 --data laps --frame-size 160x120": "takes frames of 320x160",
    "evaluate custom.h5 --data laps --lambda lambda_1=x/2 --lambda lambda_1=x/3": "given twice",
    "record --out new --track lake --track hills": "--track: it is given twice",
    "simulate --port 1 --port 2": "--port: it is given twice",
    "video laps --speed 20": "--speed would have no effect",
    "video laps --model shipped.h5 --delay 50": "--delay would have no effect",
    "video laps --preprocess none": "--preprocess would have no effect",
    "video laps/IMG --steering-scale 25": "--steering-scale would have no effect",
    "video lake --model shipped.h5 --replay": "--replay would have no effect",
    "inspect laps --recipe classic": "--recipe would have no effect",
    "inspect laps --camera-fov 90 --camera-height 1 --bonnet-row 200": "--bonnet-row.*200",
    "convert custom.h5 --out new.h5 --steering-scale 25": "--steering-scale would have no effect",
    "convert custom.h5 --out new.h5 --data laps --camera-fov 90": "unrecognized arguments: --camera-fov",
    "convert custom.h5 --out new.h5 --data laps --frame-size 64x64": "--frame-size would have no effect",
    "export signs.h5 --preprocess none": "--preprocess would have no effect",
    "train --data laps --preprocess none": "--preprocess would have no effect",
    "train --data laps --samples 64 --set samples=128": "samples is given twice",
    "train --data laps --shadows --no-shadows": "not allowed with",
    "train --data laps --set shift_px=40": "shift_px.* no effect",
    "train --data laps --recipe classic --set offset_m=1": "offset_m.* no effect",
    "train --data laps --crop 60 20 --set crop_near=0.3": "crop_near.* no effect",
    "train --data tub --set markings=0.9": "markings.* no effect",
    "train --data laps --network nvidia --set input_height=40": "at least 61",
    "train --data laps --from shipped.h5 --network nvidia": "network.* no effect",
    "train --data laps --from shipped.h5 --crop 10 10": "crop_top.* no effect",
    "train --data laps --from shipped.h5 --network model.py:build": "--network would have no effect",
    "train --data laps --set resume=true": "setting.*'resume'",
    "train --data laps --from custom.h5 --no-colour-layer": "colour.layer.* no effect",
    "search --data laps --set side_steering=0.1": "side_steering.* no effect",
    "signs train --data signs --network lenet --backgrounds laps": "--backgrounds would have no effect",
    "signs train --data signs --set validation_share=0.3": "validation_share.* no effect",
    "signs explore --data signs --colour grey": "colour.* no effect",
    "signs explore --data signs --seed 4": "seed.* no effect",
    "signs predict photo.png --finder nowhere.h5": "nowhere.h5",
    "train --data laps --out new.h5 --report new.h5": "two results.*new.h5",
    "train --data laps --out new.h5 --report new.h5.resume": "two results.*new.h5.resume",
    "train --data laps --from shipped.h5 --out shipped.h5": "shipped.h5.*being read",
    "train --data laps --from model.json": "model.h5.*being read",
    "evaluate shipped.h5 --data laps --csv scores.html --report laps/../SCORES.html": "(?i)two results.*scores.html",
    "search --data laps --recipe recipe.json": "recipe.json.*being read",
    "search --data tub --out tub/manifest.json": "manifest.json.*being read",
    "search --data laps --out new.json --storage laps/../new.json": "two results.*new.json",
    "signs search --data signs --recipe recipe.json": "recipe.json.*being read",
    "signs train --data signs --out new.h5 --report new.history.json": "two results.*new.history.json",
    "signs predict photo.png --picture new.png --report new.png": "two results.*new.png",
    "signs predict photo.png --data signs --picture 'signs/train/give way/photo 0.png'": "0.png.*being read",
}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_recording(directory / "laps", row_count=20)
    make_tub(directory / "tub")
    write_steering_model(directory / "custom.h5")
    layers, weights = make_steering_layers()
    (directory / "model.json").write_text(json.dumps(make_sequential(layers, FRAME_SHAPE)))
    write_h5(directory / "model.h5", None, weights)
    shutil.copy(get_shipped_model_path("steering"), directory / "shipped.h5")
    shutil.copy(get_shipped_model_path("signs"), directory / "signs.h5")
    for split in ("train", "val"):
        write_class_directories(directory / "signs" / split, {"give way": 13, "no entry": 17}, count=2)
    save_image(directory / "photo.png", draw_sign(17))
    (directory / "recipe.json").write_text("{}")
    return directory


@pytest.fixture(autouse=True)
def working_directory(input_directory, monkeypatch):
    monkeypatch.chdir(input_directory)


def get_modification_times():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("command_line", EXPECTED_ERRORS)
def test_invalid_options_are_rejected_in_one_line_without_writing(run_cli, command_line):
    initial_times = get_modification_times()
    exit_status, _, stderr = run_cli(*shlex.split(command_line))
    assert exit_status == 2, stderr
    [line] = stderr.splitlines()
    assert re.search(EXPECTED_ERRORS[command_line], line)
    assert not re.search(r"`\w+[`=]", line), "a parameter was not translated to a flag"
    assert get_modification_times() == initial_times


def test_recipe_file_with_inactive_field_loads_with_a_warning(run_cli, tmp_path):
    recipe_path = tmp_path / "custom.json"
    recipe_path.write_text('{"shift_px": 40, "side_steering": 0.25}')  # `side_steering` has its default value
    # Validating on the training data is an error, which ends the command before it trains.
    _, _, stderr = run_cli("train", "--data", "laps", "--recipe", recipe_path, "--validation", "laps")
    warning, error = stderr.splitlines()
    assert "shift_px" in warning
    assert "side_steering" not in warning
    assert error.startswith("error: ")


def test_fine_tuning_warns_about_ignored_recipe_fields(run_cli):
    _, _, stderr = run_cli(
        "train", "--data", "laps", "--validation", "laps", "--from", "shipped.h5", "--recipe", "paper"
    )
    assert "no effect: network, input_height, input_width" in stderr


def test_wildcards_are_expanded_without_a_shell(run_cli):
    exit_status, records, _ = run_cli("evaluate", "*p?d.h5", "cus*.h5", "--data", "l?ps", "--json")
    assert exit_status == 0
    assert [(record["model"], record["source"]) for record in records] == [
        ("shipped.h5", "laps"),
        ("custom.h5", "laps"),
    ]
    _, predictions, _ = run_cli("signs", "predict", "signs/val/*/*.png", "--json")
    assert [prediction["class_id"] for prediction in predictions] == [13, 13, 17, 17]


@pytest.mark.parametrize(
    ("command_line", "default_outputs"),
    [
        pytest.param(
            "train --data {inputs}/laps --samples 64",
            ["model.html", "model.h5.resume"],
            id="train",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "signs train --data {inputs}/signs/train --network mlp --samples 8",
            ["signs.html", "signs.history.json"],
            id="signs train",
            marks=pytest.mark.slow,
        ),
        pytest.param("export copy.h5", ["copy.onnx"], id="export"),
        pytest.param("features copy.h5 frame.jpg", ["features.png"], id="features"),
    ],
)
def test_default_output_path_keeps_the_existing_file(
    run_cli, input_directory, tmp_path, monkeypatch, command_line, default_outputs
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(input_directory / "custom.h5", "copy.h5")
    shutil.copy(next((input_directory / "laps" / "IMG").iterdir()), "frame.jpg")
    for name in default_outputs:
        Path(name).write_text(f"existing {name}")
    exit_status, _, stderr = run_cli(*(word.format(inputs=input_directory) for word in command_line.split()))
    assert exit_status == 0, stderr
    for name in default_outputs:
        [backup_path] = [path for path in Path().iterdir() if path.read_bytes() == f"existing {name}".encode()]
        assert any(name in line and str(backup_path) in line for line in stderr.splitlines())
