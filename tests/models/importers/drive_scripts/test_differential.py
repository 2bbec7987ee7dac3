"""Generates drive scripts and runs them. The interpreter must find the same steering, or reject the script.

Only scripts built from the fragments below are run, with fakes of Socket.IO and Keras that open no socket or file.
"""

import base64
import random
import re
import sys
import textwrap
import types
from functools import cache

import cv2
import numpy as np
import pytest
from PIL import Image

from cloning.files.images import encode_jpeg
from cloning.models.adapters import build_preprocessing_graph
from cloning.models.graph import ModelGraph
from cloning.models.importers.drive_scripts.spec_discovery import ScriptRejectedError
from cloning.models.preprocessing import apply_spec, split_spec
from cloning.models.runtime import Network
from tests.models.importers.drive_scripts.support import read_spec

FRAME_SHAPE = (48, 64, 3)
SPEEDS = (5, 25, 12, 3)
TEMPLATE = """\
import base64, contextlib, copy, io, sys
import cv2, numpy as np, socketio
from keras.models import load_model
from PIL import Image
sio = socketio.Server()
model = None
TOP, GAIN, last = 3, 1.5, 0.0
CONFIG = {{"top": 2, "gain": 0.5}}
history = [0.0]
def crop(a, top=TOP):
    return a[top:]
def identity(a):
    return a
def halve(a):
    a /= 2
    return a
class Controller:
    def update(self, value):
        self.value = value
        return 0.2
    def save(self, a):
        a[:8] = 0
controller = Controller()
{module}
@sio.on("telemetry")
def telemetry(sid, data):
    global last
    speed = float(data["speed"])
    image = Image.open(io.BytesIO(base64.b64decode(data["image"])))
{body}
def send(steering, throttle):
{send}
    sio.emit("steer", data={{"steering_angle": str(steering), "throttle": str(throttle)}})
@sio.on("connect")
def connect(sid, environ):
{connect}
    send(0, 0)
if __name__ == "__main__":
    model = load_model("model.h5")
{main}
    sio.serve()
{after_serve}
"""
# For each part of a script: fragments that are normally accepted, then hazards for static analysis.
FRAGMENTS = {
    "module": (
        [
            "TOP = 5",
            "GAIN = -GAIN",
            "def crop(a):\n    return a[:-TOP, 2:]",
            "class Options:\n    top = 6\nTOP = Options.top",
            "DEBUG = len(sys.argv) > 9",
        ],
        [
            "try:\n    import missing_module\nexcept ImportError:\n    TOP = 9",
            "try:\n    TOP = 7\n    int('x')\n    TOP = 12\nexcept ValueError:\n    pass",
            "if sys.argv:\n    GAIN = 3",
            "for TOP in range(9):\n    pass",
            "CONFIG['top'] = 11",
            "alias = CONFIG\nalias.update(gain=2.0)",
            "def tune(c):\n    c['gain'] = 3.0\ntune(CONFIG)",
            "def tune():\n    global TOP\n    TOP = 12\ntune()",
            "class Setup:\n    def __init__(self):\n        global GAIN\n        GAIN = 4\nGAIN = 1\nSetup()",
            "def twice(f):\n    return lambda a: f(f(a))\n@twice\ndef crop(a):\n    return a[4:]",
            "class Options:\n    gain = 2\n    def set(self):\n        self.gain = 3\n"
            "o = Options()\no.set()\nGAIN = o.gain",
            "class Options:\n    gain = 2\no = Options()\ntype(o).gain = 4\nGAIN = Options.gain",
            "class Options:\n    gain = 2\n    def __getattribute__(self, name):\n        return 3\n"
            "o = Options()\nGAIN = o.gain",
            "crop.__defaults__ = (14,)",
            "globals()['GAIN'] = -2",
            "exec('TOP = 13')",
            "def float(value):\n    return np.float64(value) * 2",
            "from math import *\nfrom operator import neg as identity",
            "with contextlib.suppress(KeyError):\n    CONFIG['missing']\n    GAIN = 5",
            "(TOP := 10)",
            "match 8:\n    case TOP:\n        pass",
        ],
    ),
    "pillow": (
        ["image = image.crop((2, 4, 60, 44))", "image = image.resize((56, 40), Image.BILINEAR)", "print(image.size)"],
        [
            "image.thumbnail((40, 40))",
            "image.paste(0, (0, 0, 30, 30))",
            "image = image.convert('YCbCr').convert('RGB')",
        ],
    ),
    "array": (
        [
            "x = x[TOP:]",
            "x = crop(x)",
            "x = x[CONFIG['top']:, ::-1]",
            "x = x[..., ::-1]",
            "x = identity(x).copy()",
            "x = cv2.resize(x, (40, 32), interpolation=cv2.INTER_AREA)",
            "x = cv2.GaussianBlur(x, (3, 3), 0)",
            "x = cv2.cvtColor(x, cv2.COLOR_RGB2YUV)",
            "x = x * 0.5 + 20",
            "x = x - np.array([10.0, 40, 90])",
            "x = x.astype(np.float32)\nx -= 60",
            "x = halve(x * 1.0)",
            "y = x.copy()\ny[:9] = 0",
            "if speed > 9:\n    print(x.shape, x.mean())",
        ],
        [
            "halve(x)",
            "y = x[:20]\ny *= 0",
            "y = x[4:]\nx /= 2\nx = y",
            "y = x\nx /= 2\ny -= 50",
            "y = identity(x)\ny[:, :20] = 0",
            "y = np.asarray(x)\ny.fill(9)",
            "y = x.T\ny[0] = 0",
            "y = x if speed else None\ny[:9] = 0",
            "y = [x] + []\ny[0][:9] = 0",
            "y = {'a': x}\ny.get('a')[:9] = 0",
            "y = x\nif speed > 99:\n    y = None\ny[:9] = 0",
            "y = max([x])\ny[:9] = 0",
            "y, _ = x, 1\nnp.multiply(y, 0, y)",
            "for row in x:\n    row[:20] = 0",
            "[row.fill(0) for row in x[:9]]",
            "def clear():\n    x[:9] = 0\nclear()",
            "(lambda a: a.fill(3))(x)",
            "def clear(*a):\n    a[0][:9] = 0\nclear(x)",
            "print(halve(x).shape)",
            "controller.save(x)",
            "class Mask:\n    def apply(this, a, rows=9):\n        a[:rows] = 0\nm = Mask()\nm.apply(x)",
            "np.subtract(x, 50, out=x)",
            "cv2.rectangle(x, (0, 0), (30, 30), (0, 0, 0), -1)",
            "x = x - 100",
            "x = x * 2**2",
            "x = -x",
            "x = (x * 3.0).astype(np.uint8)",
            "x = x // 64",
            "x = x.astype(np.int8)",
            "x = cv2.resize(x, None, fx=0.3, fy=0.3)",
            "if speed > 9:\n    x = x[9:]",
            "try:\n    x = x[9:]\n    1 / (speed - 5)\n    x = x / 2\nexcept ZeroDivisionError:\n    pass",
            "history.append(x)\nx = history[1]",
        ],
    ),
    "steering": (
        [
            "s = s * GAIN",
            "s += 0.1",
            "s = s * CONFIG['gain']",
            "s = max(-0.3, min(0.3, s))",
            "s = float(np.clip(s, -2, 0.1))",
            "s = round(s, 4)",
            "s = float(f'{s:.5f}')",
            "last = s",
            "controller.update(s)",
        ],
        [
            "s = 0.5 * s + 0.5 * last\nlast = s",
            "history.append(s)\ns = s + history[-2]",
            "s = s + history[0]\nhistory[0] = 0.5",
            "s = s * CONFIG['gain']\nCONFIG['gain'] = 2",
            "def smooth(value, seen=[]):\n    seen.append(value)\n    return sum(seen)\ns = smooth(s)",
            "if speed > 9:\n    s = s / 2",
            "if speed > 9:\n    send(0, 0)\n    return",
            "if speed > 9:\n    return",
            "speed > 9 and send(0.5, 0)",
            "def pick(v):\n    if speed > 9:\n        return 0.0\n    return v\ns = pick(s)",
            "def pick(v):\n    try:\n        int('x')\n        return v\n    except ValueError:\n        pass\n"
            "    return -v\ns = pick(s)",
            "try:\n    assert speed < 9\nexcept AssertionError:\n    send(0, 0)\n    return",
            "s = round(s, 1)",
            "s = float('%d' % s)",
            "s = s // 0.25",
            "s = s if speed < 9 else -s",
            "model.gain = 2",
        ],
    ),
    "send": (["print(steering)", "steering = -steering"], ["steering = int(steering * 2) / 2"]),
    "connect": (["print(sid)"], ["global GAIN\nGAIN = -1", "CONFIG['top'] = 12", "model.gain = 3"]),
    "main": (
        ["model.summary()"],
        [
            "TOP = 11",
            "GAIN *= 2",
            "model.gain = -1",
            "identity = halve",
            "Image.open = lambda f: Image.new('RGB', (64, 48))",
        ],
    ),
    "after_serve": (["print('done')"], ["TOP = 15", "GAIN = 9"]),
}
MAX_FRAGMENT_COUNTS = {"array": 3, "steering": 2}


def generate_script(rng, hazard=None):
    """Return a script of provable fragments, with the `(part, fragment)` in `hazard` inserted among them."""
    parts = {}
    for name, (provable, _) in FRAGMENTS.items():
        fragments = rng.choices(provable, k=rng.randint(0, MAX_FRAGMENT_COUNTS.get(name, 1)))
        if hazard and hazard[0] == name:
            fragments.insert(rng.randint(0, len(fragments)), hazard[1])
        parts[name] = "\n".join(fragments) or "pass"
    dtype = rng.choice(["", ", dtype=np.float32"])
    # A hazard shows only if the steering depends on what it changes.
    dependent_code = "x = crop(identity(x))[TOP:, CONFIG['top']:]" if hazard and hazard[0] != "array" else "pass"
    gains = " * GAIN * CONFIG['gain']" if hazard else ""
    body = [
        parts.pop("pillow"),
        f"x = np.array(image{dtype})",
        parts.pop("array"),
        dependent_code,
        f"s = float(model.predict(x[None])[0, 0]){gains}",
        parts.pop("steering"),
        "send(s, controller.update(speed))",
    ]
    module = parts.pop("module")
    parts["body"] = "\n".join(body)
    return TEMPLATE.format(module=module, **{name: textwrap.indent(code, "    ") for name, code in parts.items()})


def predict_steering(batch):
    """Return a fake network's output, which is sensitive to the image's size, position, channel order and scale."""
    image = np.asarray(batch, float)[0]
    if not image.size:
        raise ValueError("the image is empty")
    rows, columns = np.mgrid[0 : 1 : image.shape[0] * 1j, 0 : 1 : image.shape[1] * 1j]
    weights = (2 * rows - 0.5 - 0.6 * columns)[..., None] * [1.0, -0.4, 0.5]
    return np.array([[(image * weights).mean() / 100 + image.shape[0] / 100 - image.shape[1] / 150]])


@cache
def create_jpegs():
    noise = np.random.default_rng(0).integers(30, 226, (len(SPEEDS), 3, 4, 3), np.uint8)
    return [encode_jpeg(cv2.resize(image, FRAME_SHAPE[1::-1])) for image in noise]


class FakeModel:
    gain = 1

    def predict(self, batch):
        return predict_steering(batch) * self.gain

    def summary(self):
        pass


class FakeServer:
    def __init__(self):
        self.handlers = {}
        self.replies = []  # a list of steering values for each event

    def on(self, event):
        return lambda handler: self.handlers.setdefault(event, handler)

    def emit(self, event, data):
        self.replies[-1].append(float(data["steering_angle"]))

    def serve(self):
        self.replies.append([])
        self.handlers["connect"]("sid", {})
        self.replies.clear()
        for jpeg, speed in zip(create_jpegs(), SPEEDS, strict=True):
            self.replies.append([])
            self.handlers["telemetry"]("sid", {"image": base64.b64encode(jpeg).decode(), "speed": str(speed)})


def run_script(source):
    """Return the replies to each frame, or None if the script crashes."""
    server = FakeServer()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "socketio", types.SimpleNamespace(Server=lambda: server))
        patch.setitem(sys.modules, "keras.models", types.SimpleNamespace(load_model=lambda path: FakeModel()))
        patch.setattr(Image, "open", Image.open)  # restored after a fragment replaces it
        try:
            exec(source, {"__name__": "__main__", "print": lambda *values: None})
        except Exception:
            return None
    return server.replies


def compute_spec_steering(spec):
    frames = np.stack([cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB) for jpeg in create_jpegs()])
    images = Network.from_graph(build_preprocessing_graph(FRAME_SHAPE, spec)).predict(frames)
    outputs = np.concatenate([predict_steering(image[None]) for image in images]).astype(np.float32)
    graph = ModelGraph((1,))
    apply_spec(graph, graph.input, split_spec(spec)[1] or "steering=x")
    return Network.from_graph(graph).predict(outputs)


def check_script(directory, source):
    """Return "crashed", "rejected" or "accepted", after asserting that the interpreter's result is correct."""
    replies = run_script(source)
    if replies is None:
        return "crashed"
    try:
        spec = read_spec(directory, source, FRAME_SHAPE, keras_version=(3,))
    except ScriptRejectedError as error:
        assert re.search(r"drive\.py, line \d+: ", str(error)), source
        compute_spec_steering(error.spec)
        return "rejected"
    assert all(len(frame_replies) == 1 for frame_replies in replies), source
    # The tolerance covers OpenCV's rounding to uint8 after each step.
    np.testing.assert_allclose(compute_spec_steering(spec), replies, atol=0.01, err_msg=f"{spec}\n{source}")
    return "accepted"


def test_interpreter_accepts_most_straight_line_scripts_with_equal_steering(tmp_path):
    outcomes = [check_script(tmp_path, generate_script(random.Random(seed))) for seed in range(100)]
    assert outcomes.count("accepted") >= 80


@pytest.mark.parametrize("part", FRAGMENTS)
@pytest.mark.slow
def test_interpreter_matches_or_rejects_scripts_with_hazards(tmp_path, part):
    rng = random.Random(part)
    for fragment in FRAGMENTS[part][1]:
        outcomes = (check_script(tmp_path, generate_script(rng, (part, fragment))) for _ in range(30))
        runnable = (outcome for outcome in outcomes if outcome != "crashed")
        assert all(next(runnable, None) for _ in range(3)), f"fewer than 3 scripts run with {fragment!r}"
