"""Put the routes together into an application, and serve it."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from types import FrameType

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from memesift._core.errors import InputError, MemesiftError, NotFoundError
from memesift.moderation.review import review_queue
from memesift.moderation.review.leases import Leases
from memesift.moderation.scoring.session import ScoreOptions, open_scoring
from memesift.moderation.service.guard import Guard, is_loopback, overloaded
from memesift.moderation.service.metrics import ServiceMetrics
from memesift.moderation.service.model_routes import model_routes
from memesift.moderation.service.page_routes import page_routes
from memesift.moderation.service.queue_routes import queue_routes
from memesift.moderation.service.routes import api
from memesift.moderation.service.watch import ModelWatch, folder_state
from memesift.moderation.service.workers import OverloadError, ServiceWorkers
from memesift.pipeline.built_in import choose_model, folder_of
from memesift.pipeline.engine.garbage import rare_collections

log = logging.getLogger(__name__)

GRACE = 10  # seconds after a signal that the open requests get
FORCED_EXIT = 15  # seconds after a signal, when the process ends whatever it is doing
_SHORTEST_TOKEN = 16


def serve(
    model: Path | None,
    store: Path | None,
    *,
    policy: Path | None,
    host: str,
    port: int,
    token: str | None,
    options: ScoreOptions,
    device: str,
) -> None:
    """Load the model, and serve it over HTTP until a signal stops the process. Beyond loopback, it needs a token."""
    needs_token = bool(token) or not is_loopback(host)
    if needs_token and len(token or "") < _SHORTEST_TOKEN:
        raise InputError(
            f"Set MEMESIFT_TOKEN to a secret of {_SHORTEST_TOKEN} characters or more. Only loopback can do without."
        )
    with (
        application(model, store, policy=policy, token=token, options=options, device=device) as app,
        listen(host, port) as listener,
    ):
        url_host = f"[{host}]" if ":" in host else host
        log.info("Serving on http://%s:%d", url_host, listener.getsockname()[1])
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, proxy_headers=False, timeout_graceful_shutdown=GRACE
        )
        _Server(config).run([listener])


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Begin to shut down, and end the process after `FORCED_EXIT` seconds even if a worker is still busy.

        A thread can't be stopped, and stores and models are whole whenever a process ends.
        """
        timer = threading.Timer(FORCED_EXIT, os._exit, [128 + sig])
        timer.daemon = True
        timer.start()
        super().handle_exit(sig, frame)


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket, or raise an error that names the host and the port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise MemesiftError(f"Can't listen on {host}, port {port}: {error.strerror}") from error
    # Connections inherit this. asyncio does not set it on such a socket, and each reply's body would wait for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def application(
    model: Path | None,
    store: Path | None,
    *,
    policy: Path | None = None,
    token: str | None = None,
    options: ScoreOptions | None = None,
    device: str = "auto",
) -> Iterator[FastAPI]:
    """Load the model, start the workers and yield the ASGI application. Without `model`, the built-in one is used."""
    metrics = ServiceMetrics()
    folder = folder_of(model)
    state = folder_state(folder)
    options = replace(options or ScoreOptions(), keep=True)  # only the uploads that ask for it
    with (
        open_scoring(choose_model(model, policy, store, device), store, options, device) as scoring,
        closing(ServiceWorkers(scoring, ModelWatch(folder, scoring, state), metrics)) as workers,
        scoring.store.served() if scoring.store else nullcontext(),
        rare_collections(),
    ):
        scoring.use(scoring.trained, load=True)
        scoring.queue_folder = folder
        app = FastAPI(
            title="memesift",
            version=version("memesift"),
            docs_url=None,  # both pages would load scripts from elsewhere
            redoc_url=None,
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
            exception_handlers=dict.fromkeys((MemesiftError, OverloadError, RequestValidationError), _error_reply),
        )
        app.include_router(api(workers))
        in_review = Leases(review_queue.LEASE)
        app.include_router(queue_routes(workers, in_review))
        app.include_router(page_routes(workers, in_review))
        app.include_router(model_routes(workers))
        app.add_middleware(Guard, token=token, metrics=metrics)
        yield app


async def _error_reply(request: Request, error: Exception) -> JSONResponse:
    """Turn a route's error into a JSON reply with the fitting status, and log it if it is the service's own fault."""
    if isinstance(error, OverloadError):
        return overloaded()
    if isinstance(error, NotFoundError):
        return JSONResponse({"detail": str(error)}, 404)
    if isinstance(error, RequestValidationError):
        problems = [f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors()]
        return JSONResponse({"detail": "; ".join(problems)}, 422)
    if isinstance(error, InputError):
        return JSONResponse({"detail": str(error)}, 422)
    log.error("%s", error)
    return JSONResponse({"detail": str(error)}, 500)
