"""`serve`: put the routes together, and listen."""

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
from typing import Any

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
from memesift.moderation.service.watch import ModelWatch, state_of
from memesift.moderation.service.workers import OverloadError, ServiceWorkers
from memesift.pipeline.built_in import choose_model, folder_of

log = logging.getLogger(__name__)

GRACE, LATEST = 10, 15  # seconds after a signal: for the open requests, and until the process ends whatever it does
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
    if (token or not is_loopback(host)) and len(token or "") < _SHORTEST_TOKEN:
        raise InputError(
            f"Set MEMESIFT_TOKEN to a secret of {_SHORTEST_TOKEN} characters or more. Only loopback can do without."
        )
    with (
        application(model, store, policy=policy, token=token, options=options, device=device) as app,
        _listen(host, port) as listener,
    ):
        log.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        settings: dict[str, Any] = {"access_log": False, "proxy_headers": False, "timeout_graceful_shutdown": GRACE}
        _Server(uvicorn.Config(app, log_level="warning", **settings)).run([listener])


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A thread can't be stopped, and stores and models are whole whenever a process ends."""
        last = threading.Timer(LATEST, os._exit, [128 + sig])
        last.daemon = True
        last.start()
        super().handle_exit(sig, frame)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise MemesiftError(f"Can't listen on {host}, port {port}: {error.strerror}") from error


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
    metrics = ServiceMetrics()
    folder = folder_of(model)
    state = state_of(folder)
    options = replace(options or ScoreOptions(), keep=True)  # only the uploads that ask for it
    with (
        open_scoring(choose_model(model, policy, store, device), store, options, device) as scoring,
        closing(ServiceWorkers(scoring, ModelWatch(folder, scoring, state), metrics)) as workers,
        scoring.store.served() if scoring.store else nullcontext(),
    ):
        scoring.use(scoring.trained, load=True)
        scoring.queue_folder = folder
        app = FastAPI(
            title="memesift",
            version=version("memesift"),
            docs_url=None,  # both pages would load scripts from elsewhere
            redoc_url=None,
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
            exception_handlers={MemesiftError: _failed, OverloadError: _failed, RequestValidationError: _failed},
        )
        app.include_router(api(workers))
        in_review = Leases(review_queue.LEASE)
        app.include_router(queue_routes(workers, in_review))
        app.include_router(page_routes(workers, in_review))
        app.include_router(model_routes(workers))
        app.add_middleware(Guard, token=token, metrics=metrics)
        yield app


async def _failed(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, OverloadError):
        return overloaded()
    if isinstance(error, NotFoundError):
        return JSONResponse({"detail": str(error)}, 404)
    if isinstance(error, RequestValidationError):
        error = InputError("; ".join(f"{one['loc'][-1]}: {one['msg']}" for one in error.errors()))
    if not isinstance(error, InputError):
        log.error("%s", error)
    return JSONResponse({"detail": str(error)}, 422 if isinstance(error, InputError) else 500)
