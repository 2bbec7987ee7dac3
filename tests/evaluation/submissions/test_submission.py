"""Loading the model of a discovered submission."""

import logging

from cloning.evaluation.submissions.collection import collect_submissions
from tests.evaluation.submissions.support import write_tree
from tests.model_files import write_steering_model

DRIVE_SCRIPT = """\
import base64, socketio
import numpy as np
from io import BytesIO
from PIL import Image
from keras.models import load_model
sio = socketio.Server()
model = load_model('model.h5')

@sio.on('telemetry')
def telemetry(sid, data):
    image = np.asarray(Image.open(BytesIO(base64.b64decode(data["image"]))))
    steering = float(model.predict(image[None] / {divisor}, batch_size=1))
    sio.emit("steer", data={{'steering_angle': str(steering), 'throttle': '0.2'}})
"""


def test_load_model_uses_students_script_and_logs_submitted_paths(tmp_path, caplog):
    caplog.set_level(logging.INFO, "cloning")
    model = write_steering_model(tmp_path / "model.h5").read_bytes()
    entries = {"drive.py": DRIVE_SCRIPT.format(divisor=2), "bo.h5": model, "cy": {"model.h5": model}}
    entries["ana.zip"] = {"drive.py": DRIVE_SCRIPT.format(divisor=4), "model.h5": model}
    root = write_tree(tmp_path, entries)
    specs = {}
    for submission in collect_submissions([root], tmp_path):
        with submission.relabel_logged_paths():
            specs[submission.name] = submission.load_model().preprocess
    assert specs.pop("ana.zip") == "scale=x/4"
    assert specs == {"bo.h5": None, "cy": None}
    assert str(root / "ana.zip" / "drive.py") in caplog.text
    assert "skipped 1 drive script" in caplog.text
