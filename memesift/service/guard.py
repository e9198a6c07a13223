"""What every request must pass before its body is read."""

import ipaddress
import secrets
import time
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memesift.service.metrics import ServiceMetrics

MAX_REQUESTS = 64  # at once, which also bounds the memory that uploads take
_OPEN = ("/", "/page.css", "/page.js", "/health", "/openapi.json")  # they hold nothing of the user's
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _hostname(header: str) -> str | None:
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None


def overloaded() -> JSONResponse:
    return JSONResponse({"detail": "Overloaded. Try again shortly."}, 503, {"Retry-After": "1"})


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, metrics: ServiceMetrics) -> None:
        self._app, self._token, self._metrics = app, token, metrics
        self._requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start = time.perf_counter()

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
                route = getattr(scope.get("route"), "path", "none")  # never a client's own path, which has no bound
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.perf_counter() - start)
            await send(message)

        if refusal := self._refusal(scope):
            return await refusal(scope, receive, marked)
        self._requests += 1
        try:
            return await self._app(scope, receive, marked)
        finally:
            self._requests -= 1

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # Another site can point its own name at 127.0.0.1, and would then count as the same origin.
        if not self._token and not is_loopback(_hostname(host)):
            return JSONResponse({"detail": "Without a token, only localhost is served."}, 403)
        if scope["method"] not in ("GET", "HEAD") and _is_from_elsewhere(headers):
            return JSONResponse({"detail": "Other sites may not post here."}, 403)
        if self._token and scope["path"] not in _OPEN:
            shown = headers.get("authorization", "").encode("latin-1")
            if shown[:7].lower() != b"bearer " or not secrets.compare_digest(shown[7:], self._token.encode()):
                return JSONResponse({"detail": "Send the token as: Authorization: Bearer TOKEN"}, 401, _CHALLENGE)
        if self._requests >= MAX_REQUESTS and scope["path"] not in ("/health", "/metrics"):
            return overloaded()
        return None


_CHALLENGE = {"WWW-Authenticate": "Bearer"}


def _is_from_elsewhere(headers: Headers) -> bool:
    """Browsers say where a request comes from, and other clients say nothing."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] != "same-origin"
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
