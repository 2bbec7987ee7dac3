"""Translation of parameter names to flags."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloning.cli.parser import build_parser
from cloning.cli.translation import FlagTranslator

PARSERS = {parser.prog.removeprefix("cloning "): parser for parser in build_parser().walk_parsers()}


def make_translator(command_name):
    return FlagTranslator(PARSERS[command_name], PARSERS.values())


@pytest.mark.parametrize(
    ("command_name", "reference", "expected"),
    [
        ("inspect", "steering_scale", "--steering-scale"),
        ("inspect", "steering_scale=-1", "--steering-scale -1"),
        ("inspect", "height_m", "--camera-height"),
        ("inspect", "camera", "--camera-fov"),
        ("inspect", "camera=CameraSetup(field_of_view_deg=..., height_m=1.2)", "--camera-fov --camera-height 1.2"),
        ("inspect", "camera=CameraSetup(...)", "--camera-fov"),
        ("inspect", "start_from", "--from"),
        ("inspect", "drop_suspect=False", "--keep-suspect"),
        ("train", "resume=True", "--resume"),
        ("train", "resume", "--resume"),
        ("train", "recordings", "--data"),
        ("train", "samples=1000", "--samples 1000"),
        ("train", "epochs=3", "--set epochs=3"),
        ("train", "epochs", "epochs"),
        ("train", "viewpoint=False", "--set viewpoint=false"),
        ("train", "shadows=False", "--no-shadows"),
        ("search", "shadows=False", "--set shadows=false"),
        ("train", "network='FILE.py:FUNCTION'", "--network FILE.py:FUNCTION"),
        ("signs train", "composed_share=0.25", "--set composed_share=0.25"),
        ("drive", "speed_mph='auto'", "--speed auto"),
        ("drive", "model", "MODEL"),
        ("drive", "preprocess='scale=x*2'", "--preprocess 'scale=x*2'"),
        ("drive", "frame_shape=(120, 160)", "--frame-size 160x120"),
        ("drive", "layers={'a': 'SPEC', 'b': 'none'}", "--lambda a=SPEC --lambda b=none"),
        ("evaluate", "track=['lake', 'hills']", "--track lake --track hills"),
        ("evaluate", "layers_for", "--lambda-for"),
        ("evaluate", "preprocess_for['Ana [2]']", "--preprocess-for 'Ana [2]'"),
        ("evaluate", "preprocess_for['ana']='course'", "--preprocess-for ana course"),
        ("evaluate", "layers_for['ana']={'lambda_1': 'SPEC'}", "--lambda-for ana lambda_1=SPEC"),
        ("evaluate", r"preprocess_for['José\x1b\n']", r"--preprocess-for 'José\x1b\n'"),
        ("record", "folder", "--out"),
        ("simulate", "patience_s=S", "--wait S"),
    ],
)
def test_reference_becomes_flag(command_name, reference, expected):
    assert make_translator(command_name).translate_message(f"set `{reference}`.") == f"set {expected}."


@pytest.mark.parametrize(
    "message",
    [
        "run `cloning cache --clear`",
        "the one named `model`",
        "set `no_such_parameter=1`",
        "set `report=False`",
        "cannot read runs/`data`/model.h5",
        "cannot read `data`.h5",
        "drive.py, line 12: `data` is not a frame",
        "drive.py reads `data['image']` twice",
    ],
)
def test_other_backticked_text_is_unchanged(message):
    assert make_translator("evaluate").translate_message(message) == message


def test_reference_after_file_name_ending_in_digit_becomes_flag():
    message = make_translator("signs predict").translate_message("clip.mp4: `picture` is written as PNG")
    assert message == "clip.mp4: --picture is written as PNG"


def test_protected_text_is_unchanged():
    translator = make_translator("evaluate")
    translator.protect_user_text([{"path": "my `strict` model.h5", "notes": ["set `laps`"]}])
    assert translator.translate_message("my `strict` model.h5: set `laps`") == "my `strict` model.h5: set --laps"


@given(
    st.sampled_from(["layers", "frame_shape", "epochs", "camera", "resume"]), st.text("{}[](),:'\\=aC1 \0", max_size=12)
)
def test_malformed_value_does_not_raise(name, value_source):
    translated = make_translator("train").translate_message(f"set `{name}={value_source}` or `seed=1`")
    assert translated.endswith("or --seed 1")
