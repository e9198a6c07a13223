"""A client for the OpenAI-style routes of a model server. It sends to one address, and to no other."""

import asyncio
import math
import os
import ssl
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx2

from memesift._core.errors import InputError, ItemError
from memesift._core.spelling import argument

T = TypeVar("T")

KEY = "MEMESIFT_JUDGE_KEY"
CONCURRENCY = "MEMESIFT_JUDGE_CONCURRENCY"
TIMEOUT = "MEMESIFT_JUDGE_TIMEOUT"

_DEFAULT_CONCURRENCY = 16
_DEFAULT_TIMEOUT = 120  # seconds
_BACKOFF = (0.5, 1, 2)  # seconds before each retry
_LONGEST_PAUSE = 60  # seconds that a server may ask for
_TRANSIENT = (408, 429, 500, 502, 503, 504)
_FAILURES_IN_A_ROW = 32  # after so many, the server is left alone for `_REST_SECONDS`
_REST_SECONDS = 30


class JudgeError(ItemError):
    """A request to the judge got no usable answer."""


class RejectedError(JudgeError):
    """The server found the request itself wrong."""


class _TransientError(JudgeError):
    """Another try may work."""


def is_address(judge: object) -> bool:
    """Tell whether a judge is named by a server's address, and not by a checkpoint."""
    return isinstance(judge, str) and judge.lower().startswith(("http://", "https://"))


class ServerClient:
    """This client runs its requests side by side on a thread of its own, so closing it ends even stalled ones."""

    def __init__(self, address: str) -> None:
        self.base = _base_url(address)
        self.concurrency = math.ceil(_positive_setting(CONCURRENCY, _DEFAULT_CONCURRENCY))
        self._timeout = _positive_setting(TIMEOUT, _DEFAULT_TIMEOUT)
        self._key = os.environ.get(KEY, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY}: holds characters that no header can carry")
        self._http = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            follow_redirects=False,
            trust_env=False,  # a proxy in the environment must not get the images
            verify=ssl.create_default_context(),
            timeout=None,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=self.concurrency),
        )
        self._slots = asyncio.Semaphore(self.concurrency)
        self._paused_until = 0.0
        self._resting_until = 0.0
        self._failures = 0
        self._last_failure = ""
        self._closing = asyncio.Event()
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = runner.get_loop()
        self._thread = threading.Thread(target=self._run_event_loop, args=[runner], name="memesift-judge", daemon=True)
        self._thread.start()

    def _run_event_loop(self, runner: asyncio.Runner) -> None:
        """Run requests until the client is closed, and then cancel those that are left."""
        with runner:
            runner.run(self._closing.wait())
            for task in asyncio.all_tasks(self._loop):
                task.cancel()
            runner.run(self._http.aclose())

    def close(self) -> None:
        """Cancel all requests, and wait a few seconds at most for the client's thread to end."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join(timeout=5)

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Start a coroutine on the client's thread, and return its future. Any thread may call this."""
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def request(self, route: str, body: object = None) -> Any:
        """Post the body, or without one get the route. Return the reply's JSON, or raise `JudgeError`."""
        async with self._slots:
            if time.monotonic() < self._resting_until:
                raise JudgeError(f"not asked, since it keeps failing: {self._last_failure}")
            try:
                reply = await self._request_with_retries(route, body)
            except RejectedError:  # one meme may be to blame, and that must not stop the others
                raise
            except JudgeError as error:
                self._count_failure(error)
                raise
        self._failures = 0
        return reply

    def _count_failure(self, error: JudgeError) -> None:
        """Count a failed request, and leave the server alone for a while after too many in a row."""
        self._failures += 1
        self._last_failure = str(error)
        if self._failures >= _FAILURES_IN_A_ROW:
            self._rest(_REST_SECONDS)

    def _rest(self, seconds: float) -> None:
        """Make all requests fail at once, without being sent, for the next so many seconds."""
        self._resting_until = max(self._resting_until, time.monotonic() + seconds)

    async def _request_with_retries(self, route: str, body: object) -> Any:
        """Send a request and return its JSON, trying again after failures that may pass."""
        deadline = time.monotonic() + self._timeout
        for backoff in _BACKOFF:
            try:
                return await self._request_once(route, body)
            except _TransientError:
                if time.monotonic() > deadline:  # a stalled server gets one more try, and not three
                    break
                await asyncio.sleep(backoff)
        return await self._request_once(route, body)

    async def _request_once(self, route: str, body: object) -> Any:
        """Send a request once any pause that the server asked for is over, and return the reply's JSON."""
        while time.monotonic() < self._paused_until:
            await asyncio.sleep(self._paused_until - time.monotonic())
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._http.request("GET" if body is None else "POST", self.base + route, json=body)
        except TimeoutError:
            raise _TransientError(f"no answer in {self._timeout:g} s. {TIMEOUT} sets that limit") from None
        except httpx2.RequestError as error:
            cause = self.quoted(str(error) or type(error).__name__)
            raise _TransientError(f"can't reach {self.base}: {cause}") from None
        if not response.is_success:
            raise self._error_for_status(response)
        try:
            return response.json()
        except ValueError:
            raise JudgeError(f"its reply is no JSON: {self.quoted(response.text)}") from None

    def _error_for_status(self, response: httpx2.Response) -> JudgeError:
        """Return the error for a reply that is no success, and heed its `Retry-After` for later requests."""
        status = response.status_code
        message = f"it answered {status}: {self.quoted(response.text)}"
        if response.is_redirect:
            return JudgeError(f"it answered {status}, and redirects are not followed. Name the final address")
        if status in (401, 403):
            return JudgeError(f"it answered {status}. Put its key into {KEY}")
        if status in (400, 422):
            return RejectedError(message)
        if status not in _TRANSIENT:
            return JudgeError(message)
        pause = _retry_after(response.headers.get("Retry-After", ""))
        if pause > _LONGEST_PAUSE:
            self._rest(pause)
            return JudgeError(f"it answered {status}, and wants no request for {pause:.0f} s")
        self._paused_until = max(self._paused_until, time.monotonic() + pause)
        return _TransientError(message)

    def quoted(self, text: str) -> str:
        """Return the start of a server's words, without the key, which some servers repeat."""
        if self._key:
            text = text.replace(self._key, "[key]")
        return " ".join(text[:200].split())


def _base_url(address: str) -> str:
    """Return the URL that routes are appended to. Users may name the host, its `/v1`, or the whole route."""
    try:
        url = httpx2.URL(address)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if not url.host or not 0 < (url.port or 80) < 65536:
        raise InputError(f"{argument('judge')}: expected an address such as http://127.0.0.1:8080/v1")
    if url.userinfo or url.query or url.fragment:
        raise InputError(f"{argument('judge')}: the address takes no password or query. Put a key into {KEY}")
    path = url.path.rstrip("/").removesuffix("/chat/completions")
    return str(url.copy_with(path=path or "/v1"))


def _positive_setting(name: str, default: float) -> float:
    """Read a number above 0 from this environment variable, or raise `InputError`."""
    given = os.environ.get(name, "").strip()
    try:
        number = float(given or default)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{name}={given}: expected a number above 0")
    return number


def _retry_after(header: str) -> float:
    """Return the seconds to wait by a `Retry-After` header, which holds those or a date. Anything else is 0."""
    try:
        if header.replace(".", "", 1).isdecimal():
            return float(header)
        return parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0
