"""A test double for the Donkey simulator, modeled on the C# scripts of tawnkramer/sdsandbox.

| behavior | source |
|---|---|
| input is split at "{", and a part that does not end in "}" is lost | JsonTcpClient |
| a message with no registered handler is ignored | Dispatcher |
| the menu and a track register different handlers, and unloading a scene removes them | Tcp{Menu,Car}Handler |
| `scene_selection_ready` is sent only on connecting, not after `exit_scene` | TcpMenuHandler |
| an unknown scene name is ignored | TcpMenuHandler |
| scenes load asynchronously, and the old scene runs meanwhile | SceneLoader, TcpCarHandler |
| `car_loaded` is sent for every track that loads, and telemetry follows at a fixed rate | TcpCarHandler |
"""

import base64
import json
import math
import select
import socket
import threading
import time
from contextlib import suppress

from tests.bridge.support import make_gray_jpeg

SCENES = ["warehouse", "generated_track"]
CAMERA_FLOAT_FIELDS = ("fov", "fish_eye_x", "fish_eye_y", "offset_x", "offset_y", "offset_z", "rot_x")
DEFAULT_FRAME_SHAPE = (120, 160)
POLL_INTERVAL_S = 0.005


class FakeDonkey:
    """Serves one connection at a time. `scene` is None in the menu.

    `handled_messages` reached a handler, and `malformed_messages` could not be parsed.
    `ignored_types` names message types, incoming or outgoing, that a faulty simulator drops.
    """

    def __init__(self, scene=None, port=0, decimal_mark=".", frame_interval_s=0.01, ignored_types=()):
        self.scene = scene
        self.load_duration_s = 0.05
        self.handled_messages = []
        self.malformed_messages = []
        self._decimal_mark = decimal_mark
        self._frame_interval_s = frame_interval_s
        self._ignored_types = ignored_types
        self._next_scene = None
        self._load_end_s = math.inf
        self._listener = socket.create_server(("127.0.0.1", port))
        self.port = self._listener.getsockname()[1]
        self._close_event = threading.Event()
        self._thread = threading.Thread(target=self._accept_connections, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._close_event.set()
        self._thread.join()
        self._listener.close()

    def get_messages(self, message_type):
        return [message for message in list(self.handled_messages) if message["msg_type"] == message_type]

    def start_loading(self, scene):
        self._next_scene = scene
        self._load_end_s = time.monotonic() + self.load_duration_s

    def _accept_connections(self):
        while not self._close_event.is_set():
            if select.select([self._listener], [], [], POLL_INTERVAL_S)[0]:
                self.connection = self._listener.accept()[0]
                with self.connection, suppress(OSError):
                    self._serve_connection()

    def _serve_connection(self):
        buffer = ""
        self._start_scene()
        if self.scene is None:
            self._send_message("scene_selection_ready", loaded="1")
        while not self._close_event.is_set():
            if time.monotonic() >= self._load_end_s:
                self.scene = self._next_scene
                self._load_end_s = math.inf
                self._start_scene()
            if self.scene and time.monotonic() >= self._next_frame_s:
                self._send_telemetry()
            if select.select([self.connection], [], [], POLL_INTERVAL_S)[0]:
                data = self.connection.recv(65536)
                if not data:
                    return
                buffer = self._dispatch_messages(buffer + data.decode())

    def _start_scene(self):
        if self.scene is None:
            self._handlers = {"get_scene_names": self._handle_get_scene_names, "load_scene": self._handle_load_scene}
            return
        self._handlers = {
            "control": self._handle_control,
            "cam_config": self._handle_cam_config,
            "exit_scene": lambda _: self.start_loading(None),
        }
        self._frame_shapes = [DEFAULT_FRAME_SHAPE]
        self._next_frame_s = 0
        self._send_message("car_loaded")

    def _dispatch_messages(self, buffer):
        """Return the incomplete message at the end of `buffer`."""
        texts = ["{" + part for part in buffer.split("{") if part]
        remainder = texts.pop() if texts and not texts[-1].endswith("}") else ""
        for text in texts:
            try:
                self._dispatch_message(text)
            except (ValueError, KeyError):
                self.malformed_messages.append(text)
        return remainder

    def _dispatch_message(self, text):
        message = json.loads(text)
        # The handlers read each field's `.str`, which is null for a JSON number.
        if not text.endswith("}") or not all(isinstance(value, str) for value in message.values()):
            raise ValueError(text)
        message_type = message["msg_type"]
        if message_type in self._handlers and message_type not in self._ignored_types:
            self._handlers[message_type](message)
            self.handled_messages.append(message)

    def _handle_get_scene_names(self, _message):
        self._send_message("scene_names", scene_names=SCENES)

    def _handle_load_scene(self, message):
        if message["scene_name"] in SCENES:
            self.start_loading(message["scene_name"])

    def _handle_control(self, message):
        for name in ("steering", "throttle", "brake"):
            float(message[name])

    def _handle_cam_config(self, message):
        for name in CAMERA_FLOAT_FIELDS:
            float(message[name])
        height, width, depth = (int(message[name]) for name in ("img_h", "img_w", "img_d"))
        if (depth, message["img_enc"]) != (3, "JPG"):
            raise ValueError("only color JPEG frames are implemented")
        # The main thread applies it later, so the next frames still have the old size.
        self._frame_shapes = [self._frame_shapes[0]] * 3 + [(height or 120, width or 160)]

    def _send_telemetry(self):
        self._next_frame_s = time.monotonic() + self._frame_interval_s
        image = base64.b64encode(make_gray_jpeg(100, self._frame_shapes[0])).decode()
        self._frame_shapes = self._frame_shapes[1:] or self._frame_shapes
        pose = {"pos_x": 1.5, "pos_y": 1.2e-05, "pos_z": -3.25, "cte": 0.1}
        self._send_message("telemetry", steering_angle=0.0, throttle=0.0, image=image, hit="none", speed=0.125, **pose)

    def _send_message(self, message_type, **fields):
        if message_type in self._ignored_types:
            return
        fields = {"msg_type": message_type} | fields
        body = ",".join(f'"{name}":{self._format_value(value)}' for name, value in fields.items())
        self.connection.sendall(f"{{{body}}}\n".encode())

    def _format_value(self, value):
        if isinstance(value, float):
            return repr(value).upper().replace(".", self._decimal_mark)
        return json.dumps(value)
