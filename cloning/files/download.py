"""Atomic downloads with a progress bar, a size limit and an optional checksum."""

import hashlib
import http.client
import ssl
import urllib.request
from pathlib import Path

import certifi
from tqdm import tqdm

from cloning.errors import CloningError
from cloning.files.atomic import replace_atomically

MAX_DOWNLOAD_BYTES = 4 * 2**30
TIMEOUT_S = 20
_CHUNK_BYTES = 2**18


def download_file(url: str, path: Path, md5: str | None = None) -> Path:
    """Download `url` to `path`, and return `path`. On failure, the error says where to save the file manually."""
    with replace_atomically(path) as temporary_path:
        try:
            actual_md5 = _stream_to_file(url, temporary_path, progress_label=path.name)
            if md5 and actual_md5 != md5:
                raise OSError(f"its MD5 is {actual_md5}, not {md5}")
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise CloningError(
                f"cannot download {url} ({cause}); download it manually and save it as {path.absolute()}"
            ) from None
    return path


def _stream_to_file(url: str, path: Path, progress_label: str) -> str:
    """Write the response body to `path`, and return its MD5 digest."""
    digest = hashlib.md5(usedforsecurity=False)
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # python.org's macOS build has no CA certificates
    with urllib.request.urlopen(url, timeout=TIMEOUT_S, context=context) as response, path.open("wb") as file:
        content_length = response.length
        with tqdm(total=content_length, desc=progress_label, unit="B", unit_scale=True) as progress:
            while chunk := response.read(_CHUNK_BYTES):
                if max(content_length or 0, file.tell()) > MAX_DOWNLOAD_BYTES:
                    raise OSError(f"it is over the limit of {MAX_DOWNLOAD_BYTES >> 30} GB")
                file.write(chunk)
                digest.update(chunk)
                progress.update(len(chunk))
        if content_length is not None and file.tell() != content_length:
            raise OSError(f"the connection closed after {file.tell():,} of {content_length:,} bytes")
    return digest.hexdigest()
