"""Who may use the HTTP port. The rules stand in front of every route."""

import base64
import binascii
import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fourview_gateway.peers.addresses import is_loopback
from fourview_gateway.settings import Settings

_PROBES = ("/healthz", "/readyz")
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AccessRules:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, token = Headers(scope=scope), self._settings.http_token
        if not self._is_our_name(headers.get("host", "")):
            return JSONResponse({"detail": "the Host header is not a name in http_names"}, 400)
        if token and scope["path"] not in _PROBES and not _shows_token(headers, token.get_secret_value()):
            return JSONResponse(
                {"detail": "the token is missing or wrong"},
                401,
                {"WWW-Authenticate": 'Basic realm="fourview"'},
            )
        if scope["method"] not in _SAFE_METHODS and _is_cross_site(headers):
            return JSONResponse({"detail": "cross-site requests are refused"}, 403)
        return None

    def _is_our_name(self, host: str) -> bool:
        """Return whether the Host header names us. This stops DNS rebinding by a web page."""
        if not (is_loopback(self._settings.http_host) or self._settings.http_names):
            return True
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return is_loopback(name) or name in (known.strip().lower() for known in self._settings.http_names)


def _shows_token(headers: Headers, token: str) -> bool:
    """Return whether the token is given as a bearer token, or as the password of any user name."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    shown = credentials.encode("latin-1")
    if scheme.lower() == "basic":
        try:
            shown = base64.b64decode(shown).partition(b":")[2]
        except binascii.Error:
            return False
    return hmac.compare_digest(shown, token.encode())


def _is_cross_site(headers: Headers) -> bool:
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
