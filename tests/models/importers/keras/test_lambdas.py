"""Lambda layers, as compiled by each Python in lambda_samples.jsonl, are traced and never executed."""

import base64
import contextlib
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloning.errors import CloningError
from cloning.models.errors import ModelLoadError, OptionAdvice
from cloning.models.importers.keras.architecture import import_graph
from cloning.models.importers.keras.reader import KerasFile
from cloning.models.runtime import Network
from tests.model_files import make_lambda_layer, make_layer, make_random_images, make_sequential

SAMPLES = [json.loads(line) for line in Path(__file__).with_name("lambda_samples.jsonl").read_text().splitlines()]
IMAGES = make_random_images((12, 20, 3))
EXPECTED_OUTPUTS = {
    "half": IMAGES / 255 - 0.5,
    "integers": (IMAGES - 128) / 128,
    "reversed": -1 + 2 / 255 * (IMAGES - 3),
    "mean_colour": (IMAGES - [104, 117, 123]) / 64,
    "in_place": IMAGES / 127.5 - 1,
    "crop": IMAGES[:, 4:-2, :, ::-1],
    "channel": IMAGES[..., 1:2],
    "grey": IMAGES.mean(axis=3, keepdims=True),
    "old_resize": IMAGES[:, ::2, ::2],
    "new_resize": np.stack([cv2.resize(image, (10, 6), interpolation=cv2.INTER_AREA) for image in IMAGES]) / 255,
    "arctangent": 2 * np.arctan(IMAGES),
}
EXPECTED_ERRORS = {
    "unknown_name": "SCALE",
    "unknown_call": "normalise",
    "branch": "more than arithmetic",
    "square_root": "more than a scale",
    "file": "open",
}
NUMBER_LITERALS = st.one_of(st.integers(1, 300), st.floats(0.25, 300)).map(repr)
AFFINE_TEMPLATES = ["({0}+{1})", "({1}+{0})", "({0}-{1})", "({1}-{0})", "({0}*{1})", "({0}/{1})", "(-{0})"]
AFFINE_EXPRESSIONS = st.recursive(
    st.just("x"), lambda operands: st.builds(str.format, st.sampled_from(AFFINE_TEMPLATES), operands, NUMBER_LITERALS)
)


@pytest.fixture(params=SAMPLES, ids=[sample["python"] for sample in SAMPLES])
def sample(request):
    """Return the marshalled functions of one Python version, by name."""
    return request.param


def import_single_layer(layer, layer_specs=None):
    architecture = make_sequential([layer], IMAGES.shape[1:])
    keras_file = KerasFile(Path("model.h5"), architecture=architecture, keras_version=(2, 4))
    return import_graph(keras_file, IMAGES.shape[1:], layer_specs)


def assert_layer_output(layer, expected, layer_specs=None):
    actual = Network.from_graph(import_single_layer(layer, layer_specs)).predict(IMAGES)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4)


def assert_edited_code_runs(encoded_code, edits):
    """Replace one byte for each (position, bytes) edit, and check the shape of the layer's output."""
    code = bytearray(base64.b64decode(encoded_code))
    for position, replacement in edits:
        index = position % len(code)
        code[index : index + 1] = replacement
    graph = import_single_layer(make_lambda_layer(base64.b64encode(code).decode()))
    assert Network.from_graph(graph).predict(IMAGES).shape[1:] == graph.output.shape


def test_lambda_import_reproduces_common_functions(sample):
    for name, expected in EXPECTED_OUTPUTS.items():
        assert_layer_output(make_lambda_layer(sample[name]), expected)


def test_lambda_import_reads_keras_1_raw_code(sample):
    raw_code = base64.b64decode(sample["half"]).decode("raw_unicode_escape")
    assert_layer_output(make_lambda_layer(raw_code), EXPECTED_OUTPUTS["half"])


def test_lambda_import_uses_closure_defaults_and_arguments(sample):
    function = [sample["closure"], [0.5], [255]]
    assert_layer_output(make_layer("Lambda", function=function), IMAGES / 255 - 0.5)
    assert_layer_output(make_layer("Lambda", function=function, arguments={"shift": 2}), IMAGES / 255 - 2)


def test_lambda_import_uses_integer_division_only_for_python_2(sample):
    offset = 0 if sample["python"] == "2.7" else 0.5
    assert_layer_output(make_lambda_layer(sample["one_over_two"]), IMAGES / 255 - offset)


def test_lambda_import_rejects_unsupported_code_without_running_it(sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, cause in EXPECTED_ERRORS.items():
        with pytest.raises(ModelLoadError, match=f"'custom'.*{cause}") as error_info:
            import_single_layer(make_lambda_layer(sample[name], "custom"))
        assert error_info.value.advice == [OptionAdvice("layers", "SPEC", "custom")]
    assert not list(tmp_path.iterdir())


def test_layer_advice_escapes_control_characters_in_name():
    with pytest.raises(ModelLoadError) as error_info:
        import_single_layer(make_lambda_layer("not code", "a\nb\x1b"))
    assert error_info.value.advice[0].layer_name == "a\nb\x1b"
    assert r"`layers={'a\nb\x1b': 'SPEC'}`" in str(error_info.value)
    assert str(error_info.value).isprintable()


def test_import_graph_replaces_layer_with_spec():
    layer = make_lambda_layer(SAMPLES[0]["unknown_call"], "custom")
    assert_layer_output(layer, IMAGES[:, 2:] / 2, layer_specs={"custom": "crop=2:,scale=x/2"})
    with pytest.raises(CloningError, match="'typo'"):
        import_single_layer(layer, layer_specs={"custom": "none", "typo": "none"})


def test_lambda_import_takes_unknown_size_from_output_shape():
    function = eval("lambda x: tf.image.resize_images(x, (HEIGHT, WIDTH))")
    assert_layer_output(make_lambda_layer(function, output_shape=[6, 10, 3]), EXPECTED_OUTPUTS["old_resize"])
    with pytest.raises(CloningError, match="HEIGHT"):
        import_single_layer(make_lambda_layer(function))


@given(AFFINE_EXPRESSIONS.filter(lambda expression: expression != "x"))
def test_lambda_import_folds_affine_arithmetic_into_one_layer(expression):
    function = eval(f"lambda x: {expression}")
    (rescaling,) = import_single_layer(make_lambda_layer(function)).layers
    for x in (0.0, 200.0):
        assert x * rescaling.config["scale"] + rescaling.config["offset"] == pytest.approx(function(x), abs=1e-6)


def test_lambda_import_accepts_harmless_byte_edit(sample):
    file_name_position = base64.b64decode(sample["half"]).index(b"m.py")
    assert_edited_code_runs(sample["half"], [(file_name_position, b"n")])


@settings(max_examples=500)
@given(
    st.sampled_from(SAMPLES),
    st.sampled_from(sorted(EXPECTED_OUTPUTS)),
    st.lists(st.tuples(st.integers(0, 300), st.binary(max_size=2)), min_size=1, max_size=3),
)
def test_lambda_import_accepts_or_rejects_any_byte_edit(functions, name, edits):
    with contextlib.suppress(CloningError):
        assert_edited_code_runs(functions[name], edits)
