"""Test pilots and frames, whose replies identify the frame and the session that produced them."""

import logging
import time

import cv2
import numpy as np

SERVER_NAMES = ["threading", "eventlet"]


def make_gray_jpeg(level, shape=(160, 320)):
    return cv2.imencode(".jpg", np.full((*shape, 3), level, np.uint8))[1].tobytes()


def make_noisy_jpeg(seed=0):
    """Return a JPEG that takes as many WebSocket fragments as a frame from the simulator."""
    noise = np.random.default_rng(seed).integers(90, 160, (160, 320, 3), np.uint8)
    return cv2.imencode(".jpg", noise, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes()


class EchoPilot:
    """Encodes the frame's gray level, in thousandths, and its frame count, in millionths, as its steering."""

    def __init__(self):
        self.frame_count = 0

    def steer(self, frame, speed_mph):
        self.frame_count += 1
        return int(frame[0, 0, 0]) / 1e3 + self.frame_count % 1000 / 1e6

    def reset(self):
        self.frame_count = 0


class FunctionPilot:
    """A stateless pilot that steers with the function `steer`."""

    def __init__(self, steer):
        self.steer = steer

    def reset(self):
        pass


def decode_echo(reply):
    """Return the gray level and the frame count in an `EchoPilot`'s `reply`."""
    return divmod(round(reply.command.steering * 1e6), 1000)


def request_reply(client, jpeg, speed_mph=10.0):
    client.send_frame(jpeg, speed_mph)
    return client.receive()


def get_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def wait_until(condition, timeout_s=10):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s, f"the condition was not met within {timeout_s} s"
        time.sleep(0.01)
