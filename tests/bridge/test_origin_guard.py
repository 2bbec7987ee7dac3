from contextlib import closing
from http.client import HTTPConnection

UPGRADE_HEADERS = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version": "13",
}
REQUESTS = [
    ("GET", "/socket.io/?EIO=4&transport=websocket", None, UPGRADE_HEADERS),
    ("GET", "/socket.io/?EIO=4&transport=polling", None, {}),
    ("GET", "/state", None, {}),
    ("POST", "/control", '{"stopped": true}', {"Content-Type": "application/json"}),
]


def get_status(bridge, method, path, body, headers):
    with closing(HTTPConnection("127.0.0.1", bridge.port, timeout=10)) as connection:
        connection.request(method, path, body, headers)
        return connection.getresponse().status


def get_statuses(bridge, extra_headers):
    return [get_status(bridge, method, path, body, headers | extra_headers) for method, path, body, headers in REQUESTS]


def test_origin_guard_rejects_other_origins_and_rebound_host_names(bridge_factory):
    bridge = bridge_factory()
    rebound_host = f"elsewhere.test:{bridge.port}"
    for headers in [
        {"Origin": "http://elsewhere.test"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{bridge.port + 1}"},
        {"Host": rebound_host, "Origin": f"http://{rebound_host}"},
        {"Host": rebound_host},
        {"Host": "127.0.0.1.elsewhere.test"},
        {"Host": "[broken"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]:
        assert get_statuses(bridge, headers) == [403] * 4, headers
    assert not bridge.state.is_stopped


def test_origin_guard_allows_non_browser_clients_same_origin_pages_and_links(bridge_factory):
    bridge = bridge_factory()
    local_host = f"localhost:{bridge.port}"
    for headers in [{}, {"Host": local_host, "Origin": f"http://{local_host}", "Sec-Fetch-Site": "same-origin"}]:
        assert get_statuses(bridge, headers) == [101, 200, 200, 200]
    assert get_status(bridge, "GET", "/", None, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}) == 200
