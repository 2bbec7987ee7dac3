"""The servers that `benchmarks.bridge` compares, each run in a separate process.

    python -m benchmarks.baseline_servers course PORT MODEL
    python -m benchmarks.baseline_servers {cloning,cloning-eventlet,simple-websocket,eventlet,uvicorn} PORT

`course` is the design of Udacity's drive.py. The others reply without decoding the frame, and avoid the 40 ms delayed
ACK where the system allows it, so that only the servers are compared.
"""

import base64
import io
import socket
import sys
import warnings
from collections.abc import Callable
from unittest import mock

import socketio

HOST = "127.0.0.1"
EMPTY_REPLY = {"steering_angle": "0", "throttle": "0"}
CONNECT_PACKET = "0"


def inject_connect_packet(server: socketio.Server | socketio.AsyncServer) -> None:
    """Supply the CONNECT packet that Unity omits. Without it, current python-socketio ignores Unity's events."""
    deliver_packet = server.eio.handlers["message"]

    def list_packets(engine_sid: str, packet: str) -> list[str]:
        is_connected = server.manager.sid_from_eio_sid(engine_sid, "/")
        return [packet] if is_connected else [CONNECT_PACKET, packet]

    def handle_message(engine_sid: str, message: str) -> None:
        for packet in list_packets(engine_sid, message):
            deliver_packet(engine_sid, packet)

    async def handle_message_async(engine_sid: str, message: str) -> None:
        for packet in list_packets(engine_sid, message):
            await deliver_packet(engine_sid, packet)

    server.eio.handlers["message"] = handle_message_async if server.is_asyncio_based() else handle_message


def enable_quick_ack(socket_class: type) -> None:
    """Patch `socket_class` to set TCP_QUICKACK after each read and write, where the system has that option."""

    def wrap_method(method: Callable[..., object]) -> Callable[..., object]:
        def call_with_quick_ack(connection: socket.socket, *args: object) -> object:
            result = method(connection, *args)
            if connection.family == socket.AF_INET:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            return result

        return call_with_quick_ack

    if hasattr(socket, "TCP_QUICKACK"):
        for name in ("recv", "recv_into", "send", "sendall"):
            setattr(socket_class, name, wrap_method(getattr(socket_class, name)))


def create_empty_server(async_mode: str) -> socketio.Server:
    """Return a Socket.IO server that replies to all telemetry with `EMPTY_REPLY`."""
    server = socketio.Server(async_mode=async_mode, async_handlers=False)
    server.on("telemetry", lambda sid, _fields: server.emit("steer", EMPTY_REPLY, to=sid))
    inject_connect_packet(server)
    return server


def run_eventlet_wsgi(server: socketio.Server, port: int) -> None:
    import eventlet.wsgi

    eventlet.wsgi.server(eventlet.listen((HOST, port)), socketio.WSGIApp(server), log_output=False)


def serve_course_design(port: int, model_path: str) -> None:
    import keras
    import numpy as np
    from PIL import Image

    model = keras.models.load_model(model_path, compile=False)
    server = socketio.Server(async_mode="eventlet")
    inject_connect_packet(server)

    @server.on("telemetry")
    def handle_telemetry(sid: str, fields: dict[str, str]) -> None:
        frame = np.asarray(Image.open(io.BytesIO(base64.b64decode(fields["image"]))))
        steering = model.predict(frame[None], batch_size=1, verbose=0).item()
        throttle = 0.1 * (15 - float(fields["speed"]))
        server.emit("steer", {"steering_angle": str(steering), "throttle": str(throttle)}, to=sid)

    run_eventlet_wsgi(server, port)


def serve_eventlet(port: int) -> None:
    from eventlet.greenio import GreenSocket

    enable_quick_ack(GreenSocket)
    run_eventlet_wsgi(create_empty_server("eventlet"), port)


def serve_simple_websocket(port: int) -> None:
    from werkzeug.serving import make_server

    enable_quick_ack(socket.socket)
    make_server(HOST, port, socketio.WSGIApp(create_empty_server("threading")), threaded=True).serve_forever()


def serve_uvicorn(port: int) -> None:
    import uvicorn

    enable_quick_ack(socket.socket)
    server = socketio.AsyncServer(async_mode="asgi", async_handlers=False)

    @server.on("telemetry")
    async def handle_telemetry(sid: str, _fields: dict[str, str]) -> None:
        await server.emit("steer", EMPTY_REPLY, to=sid)

    inject_connect_packet(server)
    uvicorn.run(socketio.ASGIApp(server), host=HOST, port=port, log_level="error")


def serve_cloning(port: int, server_name: str = "threading") -> None:
    """Run this project's bridge with inference replaced by a constant reply."""
    from cloning.bridge.inference import ControlResponse, InferenceSession
    from cloning.bridge.server import serve
    from cloning.driving.pilot import ZeroSteeringPilot
    from cloning.driving.wire import Command

    def compute_empty_responses(_session: object, requests: list[object], *_args: object) -> list[ControlResponse]:
        return [ControlResponse(Command(0, 0)) for _ in requests]

    with mock.patch.object(InferenceSession, "compute_responses", compute_empty_responses):
        serve(ZeroSteeringPilot, HOST, port, server=server_name)


SERVERS: dict[str, Callable[..., None]] = {
    "course": serve_course_design,
    "cloning": serve_cloning,
    "cloning-eventlet": lambda port: serve_cloning(port, "eventlet"),
    "simple-websocket": serve_simple_websocket,
    "eventlet": serve_eventlet,
    "uvicorn": serve_uvicorn,
}


def main() -> None:
    server_name, port_text, *arguments = sys.argv[1:]
    warnings.simplefilter("ignore")  # eventlet's deprecation notice
    SERVERS[server_name](int(port_text), *arguments)


if __name__ == "__main__":
    main()
