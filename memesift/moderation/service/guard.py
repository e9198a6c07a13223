"""What every request must pass before a route sees it: who sends it, and that all of it comes in time."""

import asyncio
import ipaddress
import secrets
import time
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memesift.moderation.service.metrics import ServiceMetrics
from memesift.moderation.service.page_routes import FILES

MAX_REQUESTS = 64  # that have come in whole, and wait for their answers
MAX_UPLOAD = 25_000_000
MAX_HELD = 1_000_000_000  # bytes of all the open requests
SILENCE, DEADLINE = 10, 60  # seconds: without a byte of an upload, and for all of it
_OPEN = (*FILES, "/health", "/openapi.json")  # they hold nothing of the user's
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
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
        self._app = app
        self._token = token
        self._metrics = metrics
        self._requests = self._held = 0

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

        refusal = self._refusal(scope)
        if refusal:
            return await refusal(scope, receive, marked)
        parts: list[Message] = []
        try:
            refusal = await self._upload(scope, receive, parts)
            if refusal:
                return await refusal(scope, receive, marked)
            if parts[-1]["type"] == "http.request":
                await self._answer(scope, receive, marked, parts)
        finally:
            self._held -= sum(len(part.get("body", b"")) for part in parts)

    async def _upload(self, scope: Scope, receive: Receive, parts: list[Message]) -> JSONResponse | None:
        """One that stalls takes no other request's place, since only whole ones count."""
        size = 0
        stated = Headers(scope=scope).get("content-length", "")
        try:
            async with asyncio.timeout(DEADLINE):
                while not parts or parts[-1].get("more_body"):
                    if max(size, int(stated) if stated.isdecimal() else 0) > MAX_UPLOAD:
                        break
                    parts.append(await asyncio.wait_for(receive(), SILENCE))
                    size = size + (new := len(parts[-1].get("body", b"")))
                    self._held += new
                    if new and self._held > MAX_HELD:
                        return overloaded()
        except TimeoutError:
            return JSONResponse({"detail": "The upload took too long."}, 408, _CLOSE)
        if size > MAX_UPLOAD or not parts:
            return JSONResponse({"detail": f"A request may have {MAX_UPLOAD // 10**6} MB at the most."}, 413)
        return overloaded() if self._requests >= MAX_REQUESTS and scope["path"] not in ("/health", "/metrics") else None

    async def _answer(self, scope: Scope, receive: Receive, send: Send, parts: list[Message]) -> None:
        """If the client leaves, its work is taken out of the queue."""
        body = iter(parts)
        gone = asyncio.ensure_future(receive())

        async def replay() -> Message:
            return next(body, None) or await asyncio.shield(gone)

        async def marked(message: Message) -> None:
            gone.remove_done_callback(cancel)  # a finished response counts as a disconnect too
            await send(message)

        def cancel(_: object) -> None:
            work.cancel()

        work = asyncio.ensure_future(self._app(scope, replay, marked))
        gone.add_done_callback(cancel)
        self._requests += 1
        try:
            await asyncio.wait([work])
            if not work.cancelled():
                work.result()
        finally:
            self._requests -= 1
            gone.cancel()
            work.cancel()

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
        return None


_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_CLOSE = {"Connection": "close"}


def _is_from_elsewhere(headers: Headers) -> bool:
    """Browsers say where a request comes from, and other clients say nothing."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] != "same-origin"
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
