import socket
import threading
from contextlib import ExitStack, contextmanager

import httpx2
import pytest
import uvicorn

from memesift.moderation.service.server import application


@contextmanager
def running(model, store=None, token=None, port=0, options=None):
    """The real server on a loopback port, and a client for it."""
    with (
        application(model, store, token=token, options=options) as app,
        socket.create_server(("127.0.0.1", port)) as listener,
    ):
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx2.Client(base_url=address, trust_env=False, timeout=60) as client:
                client.get("/health").raise_for_status()
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve():
    with ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(running(*arguments, **options))
