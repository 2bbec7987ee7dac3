import hashlib

import pytest

from cloning.errors import CloningError
from cloning.files.download import download_file
from tests.files.support import serve_response

BODY = bytes(range(256)) * 2000


def test_download_verifies_checksum_and_shows_progress(tmp_path, capsys):
    with serve_response(BODY) as url:
        path = download_file(url, tmp_path / "new" / "data.zip", hashlib.md5(BODY).hexdigest())
    assert path.read_bytes() == BODY
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("response_options", "cause"),
    [
        ({"status": 404}, "Not Found"),
        ({"content_length": 10**6}, "closed"),
        ({"content_length": 10**12}, "limit"),
        ({}, "MD5"),
    ],
)
def test_failed_download_leaves_no_file(tmp_path, response_options, cause):
    with serve_response(BODY[:999], **response_options) as url, pytest.raises(CloningError, match=cause) as raised:
        download_file(url, tmp_path / "data.zip", md5="0" * 32)
    assert str(tmp_path / "data.zip") in str(raised.value)
    assert not list(tmp_path.iterdir())


def test_download_loads_certificates_without_system_store(tmp_path, monkeypatch):
    certificates = []

    def record_certificates(url, timeout, context):
        certificates.extend(context.get_ca_certs())
        raise OSError("no connection")

    monkeypatch.setattr("ssl.SSLContext.load_default_certs", lambda *_: None)
    monkeypatch.setattr("urllib.request.urlopen", record_certificates)
    with pytest.raises(CloningError, match="no connection"):
        download_file("https://127.0.0.1/data.zip", tmp_path / "data.zip")
    assert len(certificates) > 50
