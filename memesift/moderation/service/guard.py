"""Check every request before a route sees it: who sends it, how large it is, and that all of it comes in time."""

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
SILENCE = 10  # seconds that an upload may go without a byte
DEADLINE = 60  # seconds for a whole upload
_PATHS_WITHOUT_TOKEN = (*FILES, "/health", "/openapi.json")  # they hold nothing of the user's
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


def is_loopback(host: str | None) -> bool:
    """Tell whether the host is `localhost` or a loopback address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _hostname(header: str) -> str | None:
    """Return the name in a `Host` header without its port, or None if the header is malformed."""
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None


def overloaded() -> JSONResponse:
    """Return the 503 reply that asks a client to try again in a second."""
    return JSONResponse({"detail": "Overloaded. Try again shortly."}, 503, {"Retry-After": "1"})


def _too_large() -> JSONResponse:
    """Return the reply to a request whose body is over `MAX_UPLOAD`."""
    return JSONResponse({"detail": f"A request may have {MAX_UPLOAD // 10**6} MB at the most."}, 413)


class Guard:
    """This middleware refuses unwanted requests, receives each body whole, and counts and secures every reply."""

    def __init__(self, app: ASGIApp, token: str | None, metrics: ServiceMetrics) -> None:
        self._app = app
        self._token = token
        self._metrics = metrics
        self._open_requests = 0
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuse a request, or receive its whole body and pass it on to the routes."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start = time.perf_counter()

        async def send_and_count(message: Message) -> None:
            """Send a part of the reply. At its start, add the security headers and update the metrics."""
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
                route = getattr(scope.get("route"), "path", "none")  # never a client's own path, which has no bound
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.perf_counter() - start)
            await send(message)

        refusal = self._refusal(scope)
        if refusal:
            return await refusal(scope, receive, send_and_count)
        parts: list[Message] = []
        try:
            refusal = await self._receive_body(scope, receive, parts)
            if refusal:
                return await refusal(scope, receive, send_and_count)
            if parts[-1]["type"] == "http.request":  # else the client has left
                await self._run_route(scope, receive, send_and_count, parts)
        finally:
            self._held_bytes -= sum(len(part.get("body", b"")) for part in parts)

    async def _receive_body(self, scope: Scope, receive: Receive, parts: list[Message]) -> JSONResponse | None:
        """Append the request's body to `parts`. Return a refusal if it is too large or slow, or the service is full.

        Only whole requests count towards `MAX_REQUESTS`, so an upload that stalls takes no other request's place.
        """
        stated_size = Headers(scope=scope).get("content-length", "")
        if stated_size.isdecimal() and int(stated_size) > MAX_UPLOAD:
            return _too_large()
        size = 0
        try:
            async with asyncio.timeout(DEADLINE):
                while not parts or parts[-1].get("more_body"):
                    part = await asyncio.wait_for(receive(), SILENCE)
                    parts.append(part)
                    part_size = len(part.get("body", b""))
                    size += part_size
                    self._held_bytes += part_size
                    if part_size and self._held_bytes > MAX_HELD:
                        return overloaded()
                    if size > MAX_UPLOAD:
                        return _too_large()
        except TimeoutError:
            return JSONResponse({"detail": "The upload took too long."}, 408, {"Connection": "close"})
        if self._open_requests >= MAX_REQUESTS and scope["path"] not in ("/health", "/metrics"):
            return overloaded()
        return None

    async def _run_route(self, scope: Scope, receive: Receive, send: Send, parts: list[Message]) -> None:
        """Run the route on a body that was already received, and cancel it if the client leaves before the reply."""
        body = iter(parts)
        disconnect = asyncio.ensure_future(receive())

        async def replay() -> Message:
            """Give the route the next part of the body. After the last, wait until the client disconnects."""
            return next(body, None) or await asyncio.shield(disconnect)

        async def send_reply(message: Message) -> None:
            """Send a part of the reply. From then on, a disconnect no longer cancels the route."""
            disconnect.remove_done_callback(cancel)  # a finished response counts as a disconnect too
            await send(message)

        def cancel(_: object) -> None:
            work.cancel()

        work = asyncio.ensure_future(self._app(scope, replay, send_reply))
        disconnect.add_done_callback(cancel)
        self._open_requests += 1
        try:
            await asyncio.wait([work])
            if not work.cancelled():
                work.result()
        finally:
            self._open_requests -= 1
            disconnect.cancel()
            work.cancel()

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        """Return the reply to a request from another host or site, or with a wrong token. Otherwise return None."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # Another site can point its own name at 127.0.0.1, and would then count as the same origin.
        if not self._token and not is_loopback(_hostname(host)):
            return JSONResponse({"detail": "Without a token, only localhost is served."}, 403)
        if scope["method"] not in ("GET", "HEAD") and _is_from_another_site(headers):
            return JSONResponse({"detail": "Other sites may not post here."}, 403)
        needs_token = scope["path"] not in _PATHS_WITHOUT_TOKEN
        if not self._token and needs_token and _is_from_a_proxy(scope):
            detail = "A request through a proxy, or in HTTP/1.0, needs a token. Start the service with MEMESIFT_TOKEN."
            return JSONResponse({"detail": detail}, 403)
        if self._token and needs_token and not _has_token(headers, self._token):
            return JSONResponse({"detail": "Send the token as: Authorization: Bearer TOKEN"}, 401, _CHALLENGE)
        return None


def _has_token(headers: Headers, token: str) -> bool:
    """Tell whether the request carries this bearer token. The comparison takes constant time."""
    scheme, _, credentials = headers.get("authorization", "").encode("latin-1").partition(b" ")
    return scheme.lower() == b"bearer" and secrets.compare_digest(credentials, token.encode())


def _is_from_a_proxy(scope: Scope) -> bool:
    """Tell whether a proxy seems to have passed this request on, so that its sender could be anywhere.

    Most proxies add a header. Unless it is told to, nginx adds none, but many of its releases speak HTTP/1.0.
    """
    headers = Headers(scope=scope)
    return scope["http_version"] == "1.0" or any(name in headers for name in _PROXY_HEADERS)


def _is_from_another_site(headers: Headers) -> bool:
    """Tell whether a browser says that another site sent this request. Other clients say nothing, and pass."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] != "same-origin"
    if "origin" not in headers:
        return False
    _, _, origin_host = headers["origin"].partition("://")
    return origin_host != headers.get("host")
