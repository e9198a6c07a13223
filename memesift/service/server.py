"""`serve`: put the routes together, and listen."""

import logging
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from memesift.errors import InputError, MemesiftError
from memesift.heads.model import Model
from memesift.pipeline.scoring.session import ScoreOptions, open_scoring
from memesift.service.guard import Guard, is_loopback, overloaded
from memesift.service.labelling import labelling
from memesift.service.metrics import ServiceMetrics
from memesift.service.routes import ServiceWorkers, api
from memesift.service.workers import OverloadError

log = logging.getLogger(__name__)

MAX_UPLOAD = 25_000_000
_SHORTEST_TOKEN = 16


def serve(
    model: Path, store: Path | None, *, host: str, port: int, token: str | None, options: ScoreOptions, device: str
) -> None:
    if (token or not is_loopback(host)) and len(token or "") < _SHORTEST_TOKEN:
        raise InputError(
            f"Set MEMESIFT_TOKEN to a secret of {_SHORTEST_TOKEN} characters or more. Only loopback can do without."
        )
    with application(model, store, token=token, options=options, device=device) as app, _listen(host, port) as listener:
        log.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False)).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise MemesiftError(f"Can't listen on {host}, port {port}: {error.strerror}") from error


@contextmanager
def application(
    model: Path,
    store: Path | None,
    *,
    token: str | None = None,
    options: ScoreOptions | None = None,
    device: str = "auto",
) -> Iterator[FastAPI]:
    metrics = ServiceMetrics()
    with (
        open_scoring(Model.load(model), store, options or ScoreOptions(), device) as scoring,
        closing(ServiceWorkers(scoring, metrics)) as workers,
    ):
        scoring.load()
        app = FastAPI(
            title="memesift",
            version=version("memesift"),
            docs_url=None,  # both pages would load scripts from elsewhere
            redoc_url=None,
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
            exception_handlers={MemesiftError: _failed, OverloadError: _failed, RequestValidationError: _failed},
        )
        app.include_router(api(workers))
        app.include_router(labelling(workers, model))
        app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_UPLOAD)
        app.add_middleware(Guard, token=token, metrics=metrics)
        yield app


async def _failed(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, OverloadError):
        return overloaded()
    if isinstance(error, RequestValidationError):
        error = InputError("; ".join(f"{one['loc'][-1]}: {one['msg']}" for one in error.errors()))
    if not isinstance(error, InputError):
        log.error("%s", error)
    return JSONResponse({"detail": str(error)}, 422 if isinstance(error, InputError) else 500)
