"""Stand in for a model server on loopback. It can stall, refuse, limit the rate and drop its log-probabilities."""

import json
import math
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def tokens(probabilities):
    """Return a chat reply whose first token has these probabilities. The first one listed is the reply's text."""
    listed = [{"token": token, "logprob": math.log(probability)} for token, probability in probabilities.items()]
    choice = {"message": {"content": listed[0]["token"]}, "logprobs": {"content": [{"top_logprobs": listed}]}}
    return Reply({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 1}})


def yes_with(probability):
    """Return a chat reply that gives `Yes` this probability, and `No` the rest."""
    return tokens({"Yes": probability, "No": 1 - probability})


def parts_of(request):
    """Return the text and image parts of a chat request's last message."""
    return request["messages"][-1]["content"]


def words_of(request):
    """Return all the text of a chat request's last message."""
    return "".join(part.get("text", "") for part in parts_of(request))


def by_words(request):
    """Answer yes if the request holds the word `guilty`, and no otherwise."""
    return yes_with(0.9 if "guilty" in words_of(request) else 0.1)


class ModelServer(ThreadingHTTPServer):
    """This server records its requests. `answer` turns a chat request's body into a `Reply`, and may take its time."""

    request_queue_size = 128
    block_on_close = False

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.address = f"http://127.0.0.1:{self.server_port}/v1"
        self.models = ["stand-in"]
        self.requests = []
        self.headers = []
        self.in_flight = 0
        self.most_in_flight = 0
        self.lock = threading.Lock()
        self.closing = threading.Event()

    def stall(self, _request):
        """Answer only when the server closes. Set it as `answer` to make a client time out."""
        self.closing.wait()
        return Reply("too late", 500)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        """List the server's models."""
        self._send(Reply({"data": [{"id": name} for name in self.server.models]}))

    def do_POST(self):
        """Record a chat request, and send what `answer` makes of it."""
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request)
            server.headers.append(dict(self.headers))
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        reply = server.answer(request) if self.path == "/v1/chat/completions" else Reply("no such route", 404)
        with server.lock:
            server.in_flight -= 1
        self._send(reply)

    def _send(self, reply):
        text = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
        content = text.encode()
        with suppress(ConnectionError):  # the client may have given up
            self.send_response(reply.status)
            for name, value in {"Content-Length": len(content), **reply.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def model_server(answer=by_words):
    """Run a `ModelServer` in a thread, and yield it."""
    with ModelServer(answer) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()
