"""Sends many frames and malformed packets from concurrent clients to a server in a separate process."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from cloning.bridge.udacity.websocket import MAX_MESSAGE_BYTES
from cloning.simulator.client import UnityClient, fragment_message
from tests.bridge.support import decode_echo, make_gray_jpeg, make_noisy_jpeg

TOTAL_FRAME_COUNTS = {"threading": 40_000, "eventlet": 10_000}
CLIENT_COUNT = 4
ROUND_COUNT = 10
CONNECTIONS_PER_ROUND = 5
MALFORMED_PACKETS = ["", "text", "42[", "40{", '451-["telemetry",{}]', '42["unknown",1]', "2", "\x00" * 3000]
OVERSIZED_MESSAGE = fragment_message("4" * (MAX_MESSAGE_BYTES + 1))

SERVER_SCRIPT = """
import sys
from cloning.bridge.server import Bridge
from tests.bridge.support import EchoPilot
with Bridge(EchoPilot, port=0, server=sys.argv[1]) as bridge:
    print(bridge.port, flush=True)
    sys.stdin.read()
"""


def run_connection(port, gray_level, frame_count, rng):
    """Exchange `frame_count` frames with two in flight, then disconnect in a random way. Return the reply count."""
    with UnityClient(port=port, timeout_s=60) as client:
        fragments = client.encode_frame(make_gray_jpeg(gray_level, (8, 8)), 10.0)
        client.send_fragments(fragments * 2)
        previous_count = 0
        for reply_count in range(1, frame_count + 1):
            echoed_level, inference_count = decode_echo(client.receive())
            assert echoed_level == gray_level
            assert inference_count in (max(previous_count, 1), previous_count + 1)  # queued frames share one inference
            previous_count = inference_count
            if rng.random() < 0.02:
                client.send_text(rng.choice(MALFORMED_PACKETS))
            if reply_count + 2 <= frame_count:
                client.send_fragments(fragments)
        assert client.receive(0) is None
        with suppress(ConnectionError):
            send_final_message(client, rng)
    return reply_count


def send_final_message(client, rng):
    match rng.choice(["none", "oversized", "truncated", "truncated", "invalid frame"]):
        case "oversized":
            client.send_fragments(OVERSIZED_MESSAGE)
        case "truncated":
            client.send_fragments([b"".join(client.encode_frame(make_noisy_jpeg(), 1.0))[:5000]])
            client.socket.close()
        case "invalid frame":
            client.send_fragments([rng.randbytes(200)])


@pytest.mark.slow
def test_bridge_replies_to_every_frame_of_each_client_in_constant_memory(server_name):
    frames_per_connection = TOTAL_FRAME_COUNTS[server_name] // (ROUND_COUNT * CLIENT_COUNT * CONNECTIONS_PER_ROUND)
    with (
        subprocess.Popen(
            [sys.executable, "-c", SERVER_SCRIPT, server_name],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
        ThreadPoolExecutor(CLIENT_COUNT + 1) as pool,
    ):
        stderr_future = pool.submit(process.stderr.read)
        port = int(process.stdout.readline())

        def run_client(seed):
            rng = random.Random(seed)
            gray_level = 20 + 5 * seed
            return sum(
                run_connection(port, gray_level, frames_per_connection, rng) for _ in range(CONNECTIONS_PER_ROUND)
            )

        reply_count = 0
        memory_mb = []
        try:
            for first_seed in range(0, ROUND_COUNT * CLIENT_COUNT, CLIENT_COUNT):
                reply_count += sum(pool.map(run_client, range(first_seed, first_seed + CLIENT_COUNT)))
                memory_mb.append(psutil.Process(process.pid).memory_info().rss / 1e6)
        finally:
            process.stdin.close()
        assert "Traceback" not in stderr_future.result()
    assert reply_count == TOTAL_FRAME_COUNTS[server_name]
    assert min(memory_mb[-2:]) - max(memory_mb[:-4]) < 8, memory_mb  # the allocator needs some rounds to stabilize
