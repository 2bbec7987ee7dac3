"""A minimal drive script with insertion points, and a function that returns its SPEC."""

import textwrap

from cloning.models.importers.drive_scripts.spec_discovery import ModelSignature, find_preprocessing_spec
from tests.model_files import FRAME_SHAPE

SCRIPT_TEMPLATE = """\
import base64, cv2, socketio
import numpy as np
from io import BytesIO
from PIL import Image
from keras.models import load_model
{top}
sio = socketio.Server()

@sio.on('telemetry')
def telemetry(sid, data):
    if data:
        speed = float(data["speed"])
        image = Image.open(BytesIO(base64.b64decode(data["image"])))
{before}
        steering = float(model.predict(x[None], batch_size=1))
{after}
        send(steering, 0.2 if speed > 9 else 1)
    else:
        sio.emit('manual', data={{}})

def send(angle, throttle):
    sio.emit("steer", data={{'steering_angle': angle.__str__(), 'throttle': str(throttle)}})

if __name__ == '__main__':
    model = load_model('model.h5')
"""


def build_script(before="x = np.asarray(image)", after="pass", top=""):
    """Return a script with code `before` and `after` the prediction, and `top` at module level."""
    indent = " " * 8
    return SCRIPT_TEMPLATE.format(top=top, before=textwrap.indent(before, indent), after=textwrap.indent(after, indent))


def read_spec(directory, source, frame_shape=FRAME_SHAPE, keras_version=(2, 1)):
    """Write `source` to drive.py in `directory`, and return its SPEC for a model that accepts any image size."""
    (directory / "drive.py").write_text(source, encoding="utf-8")
    signature = ModelSignature((None, None, 3), keras_version)
    return find_preprocessing_spec(directory / "model.h5", signature, frame_shape, lambda spec: None).text
