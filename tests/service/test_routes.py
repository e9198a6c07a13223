"""The routes for programs, who may call them, and how the service behaves under load."""

import io
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import httpx2
import pytest
from PIL import Image

import memesift
from memesift.heads.model import Model
from memesift.moderation.service import guard, server
from tests import fakes
from tests.service.conftest import run_task, send_vote

TOKEN = "a long enough secret"


@pytest.fixture
def upload(tmp_path):
    return {"image": ("new.png", fakes.square(tmp_path / "new.png", fakes.RED, 100).read_bytes())}


def test_the_routes(serve, model, store, upload, tmp_path):
    client = serve(model, store)
    before = fakes.everything(store)

    result = client.post("/score", files=upload).json()
    assert result["id"] == "new.png"
    assert result["decision"] == "review"
    assert result["text"] == "printed red"
    assert result["score"] == pytest.approx(next(memesift.score(tmp_path / "new.png", model=model)).score)
    assert client.get("/health").json() == {"status": "ok", "fingerprint": result["fingerprint"]}

    broken = client.post("/score", files={"image": ("b.png", b"junk")}, data={"id": "7", "text": "t"})
    assert broken.status_code == 422
    assert broken.json()["decision"] == "error"
    assert broken.json()["id"] == "7"

    for query in (
        {"files": upload, "data": {"k": 3}},
        {"data": {"id": "m1", "k": 3}},
        {"data": {"text": "warm", "k": 3}},
    ):
        neighbours = client.post("/similar", **query).json()["neighbours"]
        assert [neighbour["label"] for neighbour in neighbours] == [1, 1, 1]

    assert client.post("/explain", files=upload).json()["score"] == pytest.approx(result["score"])
    assert len(client.post("/explain", files=upload, data={"method": "shap"}).json()["words"]) == 2

    public = "/score /similar /explain /health /metrics /queue /queue/next /item /votes /verdicts.csv"
    assert list(client.get("/openapi.json").json()["paths"]) == public.split()
    assert "JSON object" in client.post("/score", files=upload, data={"columns": "[1]"}).json()["detail"]

    metrics = client.get("/metrics").text
    assert 'memesift_decisions_total{decision="error"} 1.0' in metrics
    assert 'memesift_requests_total{route="/similar",status="200"} 3.0' in metrics
    assert fakes.everything(store) == before


def test_it_opens_no_path_that_a_client_names(serve, model, store, labels):
    client = serve(model, store)
    path = str(labels.parent / "img/1.png")
    for route, field in (("/score", "image"), ("/similar", "image"), ("/similar", "id"), ("/explain", "id")):
        assert client.post(route, data={field: path}).status_code == 422
    assert client.post("/score", files={"image": (path, b"")}).json()["decision"] == "error"


def test_without_a_store(serve, model, upload):
    client = serve(model)
    assert client.post("/explain", files=upload).status_code == 200
    assert "--store" in client.post("/similar", files=upload).json()["detail"]


def test_uploads_are_capped(serve, model, monkeypatch):
    monkeypatch.setattr(guard, "MAX_UPLOAD", 10_000)
    client = serve(model)
    assert client.post("/score", files={"image": bytes(20_000)}).status_code == 413
    unsized = iter([b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n', bytes(20_000)])
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    assert client.post("/score", content=unsized, headers=headers).status_code == 413


def test_other_sites_cant_post(serve, model, store):
    client = serve(model, store)
    ballot = {"rater": "r", "votes": [{"dataset": "squares", "id": "m0", "vote": "remove"}]}
    for headers in (
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example"},
    ):
        assert client.post("/votes", json=ballot, headers=headers).status_code == 403
    assert memesift.info(store=store).verdicts == {}
    assert client.post("/votes", json=ballot, headers={"Origin": str(client.base_url)}).is_success
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]


def test_without_a_token_nothing_is_served_through_a_proxy(serve, model, store):
    client = serve(model, store)
    assert client.get("/queue").status_code == 200
    for name in ("Forwarded", "Via", "X-Forwarded-For", "X-Real-IP"):
        reply = client.get("/queue", headers={name: "192.0.2.1"})
        assert reply.status_code == 403
        assert "MEMESIFT_TOKEN" in reply.json()["detail"]
    assert client.get("/health", headers={"Via": "1.1 balancer"}).status_code == 200
    with socket.create_connection((client.base_url.host, client.base_url.port), timeout=30) as connection:
        connection.sendall(b"GET /queue HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")  # as a bare proxy_pass of nginx asks
        assert b" 403 " in connection.recv(1000)


def test_a_connection_sends_the_end_of_a_reply_without_waiting_for_an_acknowledgement():
    with server.listen("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        connection, _ = listener.accept()
        with connection:
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_token(serve, model, upload, cli, monkeypatch):
    client = serve(model, token=TOKEN)
    for header, status in (("", 401), (f"Bearer {TOKEN}!", 401), (f"Digest {TOKEN}", 401), (f"Bearer {TOKEN}", 200)):
        assert client.post("/score", files=upload, headers={"Authorization": header}).status_code == status
    assert client.get("/metrics").status_code == 401
    assert client.get("/").status_code == 200
    monkeypatch.delenv("MEMESIFT_TOKEN", raising=False)
    monkeypatch.setattr(server, "listen", None)  # were the check to fail, nothing would listen
    run = cli("serve", "--model", model, "--host", "0.0.0.0")
    assert run.code == 2
    assert "MEMESIFT_TOKEN" in run.err


def test_requests_share_batches_and_overload_is_refused_at_once(serve, model, tmp_path, monkeypatch):
    client = serve(model)
    gate = threading.Event()
    encode = fakes.Pixels.encode

    def encode_once_the_gate_opens(self, batch):
        assert gate.wait(60)
        return encode(self, batch)

    monkeypatch.setattr(fakes.Pixels, "encode", encode_once_the_gate_opens)
    images = [fakes.square(tmp_path / "s.png", fakes.RED if n % 2 else fakes.BLUE, n).read_bytes() for n in range(80)]
    with ThreadPoolExecutor(80) as pool:
        sent = [pool.submit(client.post, "/score", files={"image": (str(n), image)}) for n, image in enumerate(images)]
        first = next(as_completed(sent)).result()
        assert first.status_code == 503
        assert first.headers["Retry-After"] == "1"
        assert client.get("/health").status_code == 200
        gate.set()

    replies = [future.result() for future in sent]
    assert {reply.status_code for reply in replies} == {200, 503}
    served = {n: reply.json() for n, reply in enumerate(replies) if reply.is_success}
    for n, result in served.items():
        assert result["id"] == str(n)
        assert result["decision"] == ("review" if n % 2 else "allow")
    batches = float(re.search(r"batch_size_count (.*)", client.get("/metrics").text)[1])
    assert batches < len(served) * 0.75


def test_a_changed_model_is_taken_up_unless_it_is_damaged(serve, model, store, upload):
    client = serve(model, store)
    new = memesift.train(store=store, out=model, head="logreg").fingerprint
    assert client.post("/score", files=upload).json()["fingerprint"] == new
    (model / "model.json").write_text('{"memesift_model": 2, "head"')
    assert client.post("/score", files=upload).json()["fingerprint"] == new
    newer = memesift.train(store=store, out=model, head="knn").fingerprint
    assert client.get("/health").json()["fingerprint"] == newer


def test_a_candidate_takes_votes_from_outside_the_models_datasets(serve, store, tmp_path):
    model = tmp_path / "model"
    memesift.train(store=store, out=model, datasets="squares")
    memesift.embed(fakes.square(tmp_path / "other/a.png", seed=77), store=store)
    client = serve(model, store)
    send_vote(client, "a", "a.png", "remove", "other")
    assert run_task(client, "train")["candidate"]
    assert Model.load(model).training.n == 45
    assert Model.load(model / "candidate").training.n == 46
    assert client.post("/page/use", json={"name": "candidate", "fingerprint": "another"}).status_code == 422
    assert memesift.forget("a.png", store=store, models=model).retrain[0].folder == str(model / "candidate")


def half_sent(client):
    """Open a connection to the test's server, and send only the start of an upload on it."""
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)
    connection.sendall(b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5000\r\n\r\nsome")
    return connection


def test_stalled_uploads_hold_up_nobody_and_are_ended(serve, model, upload, monkeypatch):
    monkeypatch.setattr(guard, "SILENCE", 3)
    client = serve(model)
    stalled = [half_sent(client) for _ in range(guard.MAX_REQUESTS + 6)]
    assert client.post("/score", files=upload).status_code == 200
    for connection in stalled:
        with connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_no_work_is_done_for_a_client_that_has_left(serve, model, tmp_path, monkeypatch):
    client = serve(model)
    gate = threading.Event()
    entered = threading.Event()
    seen = []
    encode = fakes.Pixels.encode

    def slowly(self, batch):
        entered.set()
        seen.extend(batch)
        gate.wait(60)
        return encode(self, batch)

    monkeypatch.setattr(fakes.Pixels, "encode", slowly)
    files = [{"image": fakes.square(tmp_path / "s.png", seed=n).read_bytes()} for n in range(5)]
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.post, "/score", files=files[0])
        entered.wait(60)
        for abandoned in files[1:4]:
            with pytest.raises(httpx2.TimeoutException):
                client.post("/score", files=abandoned, timeout=0.3)
        time.sleep(0.5)
        gate.set()
    assert first.result().status_code == 200
    assert client.post("/score", files=files[4]).status_code == 200
    assert len(seen) == 2


def test_a_long_animation_does_not_hold_up_a_still(serve, model, upload, monkeypatch):
    client = serve(model)
    gate = threading.Event()
    entered = threading.Event()

    def stall(_):
        entered.set()
        gate.wait(60)
        return []

    monkeypatch.setattr("memesift.sources.frames.other_frames", stall)
    stills = [Image.new("RGB", (32, 32), colour) for colour in ("red", "blue")]
    gif = io.BytesIO()
    stills[0].save(gif, "GIF", save_all=True, append_images=stills[1:])
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(client.post, "/score", files={"image": gif.getvalue()})
        entered.wait(60)
        assert client.post("/score", files=upload).status_code == 200
        assert not slow.done()
        gate.set()
    assert slow.result().status_code == 200
