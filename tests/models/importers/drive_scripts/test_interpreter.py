"""Interpretation of drive scripts. These tests also run their own snippets, to obtain the expected results."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cloning.errors import CloningError
from cloning.models.adapters import build_preprocessing_graph
from cloning.models.errors import OptionAdvice
from cloning.models.importers.drive_scripts.spec_discovery import ScriptRejectedError
from cloning.models.runtime import Network
from cloning.steering.pilot import open_model
from tests.model_files import FRAME_SHAPE, write_steering_model
from tests.models.importers.drive_scripts.support import build_script, read_spec

FRAME = cv2.resize(np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8), (320, 160))


def apply_script_spec(directory, code):
    """Return `FRAME` after the SPEC of a script whose preprocessing is `code`."""
    graph = build_preprocessing_graph(FRAME_SHAPE, read_spec(directory, build_script(code)))
    return Network.from_graph(graph).predict(FRAME[None])[0]


@pytest.mark.parametrize(
    "code",
    [
        "a = cv2.cvtColor(np.array(image)[60:135], cv2.COLOR_RGB2YUV)\n"
        "x = cv2.resize(cv2.GaussianBlur(a, (3, 3), 0), (200, 66))",
        "a = np.asarray(image)\nh, w, _ = a.shape\nx = a[h // 3 : -25, int(w * 0.1) :, ::-1] / 127.5 - 1",
        "x = cv2.resize(np.asarray(image), (64, 64), cv2.INTER_AREA).astype('float32')\nx -= 128\nx /= 128",
        "x = cv2.resize(src=np.asarray(image), dsize=None, fx=0.5, fy=0.25, interpolation=cv2.INTER_AREA)",
        "x = np.asarray(image.crop((10, 50, 310, 140)).resize((100, 30), Image.LANCZOS))",
        "x = np.asarray(image.convert('YCbCr').resize((80, 40), resample=Image.BILINEAR))",
        "x = np.asarray(image)[None].reshape(160, 320, 3)[::5, ::5].copy() - np.array([1.0, 2, 3])",
        "x = cv2.cvtColor(np.asarray(image), cv2.COLOR_BGR2YUV)[:, ::-1]",
        "x = np.expand_dims(cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2HLS)[:, :, 1], -1)",
        "x = cv2.cvtColor(cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)[9:], cv2.COLOR_BGR2GRAY)[..., np.newaxis]",
        "class C:\n    TOP = 7\n    def cut(self, a): return a[self.TOP :]\nc = C()\nx = c.cut(np.asarray(image))",
        "def cut(a, top=40, *, flip=False):\n    if flip:\n        return a\n    return a[top:]\n"
        "x = cut(np.asarray(image))",
    ],
)
def test_interpreter_spec_matches_script_output(tmp_path, code):
    namespace = {"cv2": cv2, "np": np, "Image": Image, "image": Image.fromarray(FRAME)}
    exec(code, namespace)
    actual = apply_script_spec(tmp_path, code)
    np.testing.assert_allclose(actual, namespace["x"], atol=0.01 * np.ptp(namespace["x"].astype(float)) + 1e-3)


@given(*(st.integers(-40, 40) for _ in range(2)), st.integers(1, 5), st.sampled_from("+-*/"), st.integers(1, 255))
def test_interpreter_spec_matches_random_slice_and_scale(tmp_path_factory, top, bottom, step, operator, number):
    code = f"x = (np.asarray(image)[{abs(top)}:{120 + bottom}:{step}, {top}:] {operator} {number}.0) / 3"
    namespace = {"np": np, "image": FRAME}
    exec(code, namespace)
    actual = apply_script_spec(tmp_path_factory.mktemp("script"), code)
    np.testing.assert_allclose(actual, namespace["x"], rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize(
    ("after", "spec", "expected"),
    [
        ("steering *= 1.5", "steering=x*1.5", 0.75),
        ("steering = max(-1.0, min(1.0, -steering))", "steering=x*-1", -0.5),
        ("steering = np.clip((steering - 90) / 45, -1.5, 0.5)", "steering=x/45-2,limit=-1.5:0.5", -1.5),
        ("print(steering)\nif speed < 1:\n    print('slow')", "none", 0.5),
    ],
)
def test_interpreter_recovers_postprocessing(tmp_path, after, spec, expected):
    assert read_spec(tmp_path, build_script(after=after)) == spec
    model = open_model(write_steering_model(tmp_path / "model.h5"))
    assert model.predict(np.full((1, *FRAME_SHAPE), 255)) == pytest.approx([expected], abs=1e-3)


FLOAT_ARRAY_CODE = "x = np.array(image, dtype=np.float32)\n"
CROP_CODE = "x = np.array(image)[TOP:]"


@pytest.mark.parametrize(
    ("fragments", "rejected_code"),
    [
        ({"before": "x = cv2.equalizeHist(np.asarray(image))"}, "equalizeHist"),
        ({"before": "x = np.asarray(image) - 128"}, "- 128"),
        ({"before": "x = np.asarray(image) - 2**7"}, "- 2**7"),
        ({"before": FLOAT_ARRAY_CODE + "x = x.astype(np.uint8) - 128"}, "- 128"),
        ({"before": "x = np.asarray(image).reshape(320, 160, 3)"}, "reshape"),
        ({"before": "x = np.array(image)\ny = x\ny[:60] = 0"}, "y[:60]"),
        ({"before": "x = np.array(image)\ncv2.normalize(x, x)"}, "normalize"),
        ({"before": FLOAT_ARRAY_CODE + "cv2.GaussianBlur(x, (3, 3), 0, x)"}, "GaussianBlur"),
        ({"before": FLOAT_ARRAY_CODE + "np.divide(x, 255, out=x)"}, "divide"),
        ({"before": FLOAT_ARRAY_CODE + "y = x[9:]\ny /= 255"}, "y /= 255"),
        ({"before": FLOAT_ARRAY_CODE + "y = x\nx /= 255\ny -= 1"}, "y -= 1"),
        (
            {
                "top": "from keras.applications.xception import preprocess_input as f",
                "before": FLOAT_ARRAY_CODE + "f(x)",
            },
            "f(x)",
        ),
        ({"before": "image.thumbnail((80, 80))\nx = np.array(image)"}, "thumbnail"),
        ({"before": "x = np.array(image.convert('YCbCr').convert('L'))"}, "YCbCr"),
        ({"before": "x = cv2.resize(np.array(image)[60:135], None, fx=0.5, fy=0.5)"}, "fx="),
        ({"before": "x = np.array(image)\nif speed > 9:\n    x = x[9:]"}, "if speed > 9:"),
        ({"before": "x = np.array(image)\nwhile x.mean() > 9:\n    x = x / 2"}, "while"),
        ({"before": "x = np.array(image)\nfor rows in (10, 20):\n    x = x[rows:]"}, "for rows"),
        ({"before": "x = cv2.cvtColor(np.array(image) / 255, cv2.COLOR_RGB2YUV)"}, "cvtColor"),
        ({"before": CROP_CODE}, "TOP"),
        ({"top": "@dataclass\nclass C:\n    top: int = 7\nTOP = C().top", "before": CROP_CODE}, "class C"),
        ({"top": "class C:\n    top = 7\nC.top = 9\nTOP = C.top", "before": CROP_CODE}, "C.top = 9"),
        ({"top": "TOP = 1\nfrom settings import *", "before": CROP_CODE}, "import *"),
        ({"top": "TOP = 1\nglobals()['TOP'] = 2", "before": CROP_CODE}, "globals"),
        ({"top": "try:\n    import gpu\n    TOP = 1\nexcept ImportError:\n    TOP = 2", "before": CROP_CODE}, "except"),
        (
            {
                "top": "class C:\n    def __init__(self):\n        global TOP\n        TOP = 2\nTOP = 1",
                "before": CROP_CODE,
            },
            "class",
        ),
        ({"top": "np.asarray = np.flipud"}, "flipud"),
        ({"after": "steering /= speed"}, 'data["speed"]'),
        ({"after": "steering = '%.1f' % steering"}, "%.1f"),
        ({"after": "steering = round(steering, 2) * 25"}, "round"),
        ({"after": "if abs(steering) < 0.1:\n    steering = 0"}, "abs(steering)"),
        ({"after": "if speed < 1:\n    send(0, 1)\n    return"}, "if speed < 1"),
        ({"after": "if speed < 1:\n    return"}, "if speed < 1"),
        ({"top": "last = 0", "after": "global last\nsteering = last = (steering + last) / 2"}, "steering = last"),
        ({"top": "seen = []", "after": "seen.append(steering)\nsteering = seen[0]"}, "seen.append"),
        ({"after": "model.layers[-1].set_weights([])"}, "set_weights"),
        ({"top": "def f(:"}, "def f(:"),
        ({"top": "def f(a):\n    a = a[9:]\n  a = a[1:]"}, "a[1:]"),
        ({"top": "T = 3\nmatch [1]:\n    case [*T]: pass", "before": "x = np.asarray(image)[T:]"}, "match ["),
    ],
)
def test_interpreter_rejects_unsupported_code_with_line_number(tmp_path, fragments, rejected_code):
    source = build_script(**fragments)
    line = next(number for number, code in enumerate(source.splitlines(), 1) if rejected_code in code)
    with pytest.raises(ScriptRejectedError, match=rf"drive.py, line {line}: .*`preprocess="):
        read_spec(tmp_path, source)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("x = cv2.flip(cv2.resize(x[60:135], (200, 66)), 1)[9:]", "pass", "crop=60:135,resize=200x66"),
        ("x = x[60:135]\nif speed > 9:\n    x = x[9:]", "pass", "crop=60:135"),
        ("x = x[60:135] / 255\nsky = x[:30]\nsky[:] = 0", "pass", "crop=60:135,scale=x/255"),
        ("x = x[60:135]", "steering = 0.2 * steering + speed", "crop=60:135"),
        ("pass", "steering *= 2\nsteering += speed", "steering=x*2"),
    ],
)
def test_interpreter_rejection_includes_recognized_steps(tmp_path, before, after, expected):
    with pytest.raises(ScriptRejectedError) as error_info:
        read_spec(tmp_path, build_script(f"x = np.array(image)\n{before}", after))
    assert error_info.value.spec == expected
    assert error_info.value.advice == [OptionAdvice(spec=expected)]
    assert str(error_info.value).endswith(f"`preprocess={expected!r}`")


@pytest.mark.parametrize(
    "fragments",
    [
        {"top": "import tensorflow as tf\ntf.python.control_flow_ops = tf\nfrom keras.layers import *"},
        {"top": "try:\n    from tf_keras.models import load_model\nexcept ImportError:\n    print('old Keras')"},
        {
            "before": FLOAT_ARRAY_CODE
            + "if speed > 9:\n    cv2.imshow('', cv2.cvtColor(x, cv2.COLOR_RGB2BGR))\nprint(x.dtype)"
        },
        {
            "top": "def show(a):\n    for b in a:\n        print(b)",
            "before": FLOAT_ARRAY_CODE + "if speed:\n    show([x])",
        },
        {"after": "cv2.putText(x, str(steering), (0, 0), 0, 1, 0)"},
        {"top": "limit = 9", "after": "global limit\nlimit = 20 if speed < limit else 9"},
        {"after": "try:\n    print(1 / speed)\nexcept ZeroDivisionError:\n    send(0, 0)\n    return"},
    ],
)
def test_interpreter_accepts_code_that_cannot_affect_steering(tmp_path, fragments):
    assert read_spec(tmp_path, build_script(**fragments)) == "none"


def test_interpreter_rejects_unusual_registration_in_drive_py(tmp_path):
    source = build_script().replace(
        "@sio.on('telemetry')\ndef telemetry", "EVENT = 'telemetry'\n@sio.on(EVENT)\ndef step"
    )
    with pytest.raises(ScriptRejectedError):
        read_spec(tmp_path, source)


def test_interpreter_rejects_steering_from_another_loaded_model(tmp_path):
    source = build_script(top="other = load_model('other.h5')").replace("model.predict", "other.predict")
    with pytest.raises(ScriptRejectedError, match="this model's prediction"):
        read_spec(tmp_path, source)


def test_interpreter_reads_only_repository_modules_and_runs_none(tmp_path):
    repository = tmp_path / "repo"
    (repository / "tools").mkdir(parents=True)
    (repository / "config.py").write_text(f"H, W = 20, 40\nopen({str(tmp_path / 'ran')!r}, 'w')")
    module_source = "import cv2, config\ndef fit(a):\n    a = cv2.resize(a, (config.W, config.H))\n    return a\n"
    (repository / "tools" / "images.py").write_text(module_source, encoding="utf-16")
    source = build_script("from tools.images import fit\nx = fit(np.asarray(image))")
    assert read_spec(repository, source) == "resize=40x20"
    assert not (tmp_path / "ran").exists()
    with pytest.raises(ScriptRejectedError, match=r"config\.H = 30"):
        read_spec(repository, f"import config\nconfig.H = 30\n{source}")
    (tmp_path / "outside.py").write_text("def fit(a):\n    return a[9:]")
    with pytest.raises(ScriptRejectedError):
        read_spec(repository, source.replace("tools.images", "..outside"))


@pytest.mark.parametrize(
    "top",
    [
        "def f(n):\n    f(n), f(n), f(n)\n    f(n)\n    f(n)\n    f(n)\nf(1)",
        "y = " + "1 + " * 20_000 + "1",
        "#" * 300_000,
    ],
    ids=["branching", "deep", "long"],
)
def test_interpreter_rejects_script_over_limit(tmp_path, top):
    with pytest.raises(CloningError, match=r"limit|deeply"):
        read_spec(tmp_path, build_script(top=top))


FUZZ_SCRIPT = build_script(
    "x = cv2.resize(np.asarray(image)[60:-25, :, :], (64, 64)) / 255 - 0.5", "steering = min(1, steering)"
)


def test_interpreter_accepts_uncorrupted_fuzz_script(tmp_path):
    assert read_spec(tmp_path, FUZZ_SCRIPT) == "crop=60:-25,resize=64x64,scale=x/255-0.5"


@given(
    offset=st.integers(FUZZ_SCRIPT.index("def telemetry"), len(FUZZ_SCRIPT)),
    inserted_text=st.sampled_from(["", "*", "0", "[0]", "()", ".T", ", 1", "-", "None", "\n", "x", " ", "\0"]),
    deleted_count=st.integers(0, 3),
)
def test_interpreter_accepts_or_rejects_corrupt_script(tmp_path_factory, offset, inserted_text, deleted_count):
    source = FUZZ_SCRIPT[:offset] + inserted_text + FUZZ_SCRIPT[offset + deleted_count :]
    try:
        assert read_spec(tmp_path_factory.mktemp("script"), source)
    except CloningError as error:
        assert "drive.py" in str(error)


def test_parse_script_accepts_misindented_return_only_if_unambiguous(tmp_path):
    call = "x = crop(np.asarray(image))"
    top = "def crop(a):\n    a = a[60:]\n  return a"
    assert read_spec(tmp_path, build_script(call, top=top)) == "crop=60:"
    top = "def crop(a):\n    if False:\n        a = a[60:]\n      return a"
    with pytest.raises(ScriptRejectedError, match="not valid Python"):
        read_spec(tmp_path, build_script(call, top=top))
