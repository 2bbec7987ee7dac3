"""WSGI middleware that blocks cross-origin requests, so that other sites cannot control the car or read its camera."""

import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.exceptions import Forbidden


def add_origin_guard(app: WSGIApplication, host: str) -> WSGIApplication:
    """Wrap `app` so that it serves only non-browser clients and same-origin pages.

    `host` is the name or address that the server was configured to listen on.
    """

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        reason = _get_rejection_reason(environ, host)
        handler = Forbidden(reason) if reason else app
        return handler(environ, start_response)

    return handle_request


def _get_rejection_reason(environ: WSGIEnvironment, host: str) -> str | None:
    """Return the text of the 403 response, or None if the request is allowed."""
    host_header = environ.get("HTTP_HOST", "")
    # A site that resolves its domain to this machine (DNS rebinding) passes the origin check, but not this one.
    if not _is_allowed_host(host_header, host):
        return "Use this machine's IP address, localhost, or the host name that the server was started with."
    expected_origin = f"http://{host_header}"
    has_foreign_origin = environ.get("HTTP_ORIGIN", expected_origin) != expected_origin
    # Browsers omit Origin from a plain GET, such as an image request, but still send Sec-Fetch-Site.
    is_cross_site = environ.get("HTTP_SEC_FETCH_SITE", "none") not in ("none", "same-origin")
    is_navigation = environ.get("HTTP_SEC_FETCH_DEST") == "document" and environ["PATH_INFO"] == "/"
    if has_foreign_origin or (is_cross_site and not is_navigation):
        return "Pages from other origins may not use this server."
    return None


def _is_allowed_host(host_header: str, host: str) -> bool:
    """Return whether `host_header` names an IP address, localhost or `host`."""
    try:
        hostname = urlsplit(f"//{host_header}").hostname or ""
        if hostname not in ("localhost", host.lower()):
            ipaddress.ip_address(hostname)
    except ValueError:
        return False
    return True
