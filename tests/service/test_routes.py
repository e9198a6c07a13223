import re
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

import memesift
from memesift.service import server
from tests import fakes

TOKEN = "a long enough secret"


@pytest.fixture
def upload(tmp_path):
    return {"picture": ("new.png", fakes.square(tmp_path / "new.png", fakes.RED, 100).read_bytes())}


def test_the_routes(serve, model, store, upload, tmp_path):
    client, before = serve(model, store), fakes.everything(store)
    result = client.post("/score", files=upload).json()
    assert (result["id"], result["decision"], result["text"]) == ("new.png", "review", "printed red")
    assert result["score"] == pytest.approx(next(memesift.score(tmp_path / "new.png", model=model)).score)
    assert client.get("/health").json() == {"status": "ok", "fingerprint": result["fingerprint"]}
    broken = client.post("/score", files={"picture": ("b.png", b"junk")}, data={"id": "7", "text": "t"})
    assert (broken.status_code, broken.json()["decision"], broken.json()["id"]) == (422, "error", "7")
    for query in (
        {"files": upload, "data": {"k": 3}},
        {"data": {"id": "m1", "k": 3}},
        {"data": {"text": "warm", "k": 3}},
    ):
        assert [found["label"] for found in client.post("/similar", **query).json()["neighbours"]] == [1, 1, 1]
    assert client.post("/explain", files=upload).json()["score"] == pytest.approx(result["score"])
    assert len(client.post("/explain", files=upload, data={"method": "shap"}).json()["words"]) == 2
    assert set(client.get("/openapi.json").json()["paths"]) == {"/score", "/similar", "/explain", "/health", "/metrics"}
    metrics = client.get("/metrics").text
    assert 'memesift_decisions_total{decision="error"} 1.0' in metrics
    assert 'memesift_requests_total{route="/similar",status="200"} 3.0' in metrics
    assert fakes.everything(store) == before


def test_it_opens_no_path_that_a_client_names(serve, model, store, labels):
    client, path = serve(model, store), str(labels.parent / "img/1.png")
    for route, field in (("/score", "picture"), ("/similar", "picture"), ("/similar", "id"), ("/explain", "id")):
        assert client.post(route, data={field: path}).status_code == 422
    assert client.post("/score", files={"picture": (path, b"")}).json()["decision"] == "error"


def test_without_a_store(serve, model, upload):
    client = serve(model)
    assert client.post("/explain", files=upload).status_code == 200
    assert "--store" in client.post("/similar", files=upload).json()["detail"]


def test_uploads_are_capped(serve, model, monkeypatch):
    monkeypatch.setattr(server, "MAX_UPLOAD", 10_000)
    client = serve(model)
    assert client.post("/score", files={"picture": bytes(20_000)}).status_code == 413
    unsized = iter([b'--b\r\nContent-Disposition: form-data; name="picture"; filename="a"\r\n\r\n', bytes(20_000)])
    assert (
        client.post("/score", content=unsized, headers={"Content-Type": "multipart/form-data; boundary=b"}).status_code
        == 413
    )


def test_other_sites_cant_post(serve, model, store):
    client, ballot = serve(model, store), {"dataset": "squares", "id": "m0", "rater": "r", "vote": "positive"}
    for headers in (
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example"},
    ):
        assert client.post("/labelling/vote", json=ballot, headers=headers).status_code == 403
    assert memesift.info(store=store).verdicts == {}
    assert client.post("/labelling/vote", json=ballot, headers={"Origin": str(client.base_url)}).is_success
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]


def test_a_token(serve, model, upload, cli, monkeypatch):
    client = serve(model, token=TOKEN)
    for header, status in (("", 401), (f"Bearer {TOKEN}!", 401), (f"Digest {TOKEN}", 401), (f"Bearer {TOKEN}", 200)):
        assert client.post("/score", files=upload, headers={"Authorization": header}).status_code == status
    assert (client.get("/metrics").status_code, client.get("/").status_code) == (401, 200)
    monkeypatch.delenv("MEMESIFT_TOKEN", raising=False)
    monkeypatch.setattr(server, "_listen", None)  # were the check to fail, nothing would listen
    run = cli("serve", "--model", model, "--host", "0.0.0.0")
    assert (run.code, "MEMESIFT_TOKEN" in run.err) == (2, True)


def test_requests_share_batches_and_overload_is_refused_at_once(serve, model, tmp_path, monkeypatch):
    client, gate, encode = serve(model), threading.Event(), fakes.Pixels.encode
    monkeypatch.setattr(fakes.Pixels, "encode", lambda self, batch: gate.wait(60) and encode(self, batch))
    contents = [fakes.square(tmp_path / "s.png", [fakes.BLUE, fakes.RED][n % 2], n).read_bytes() for n in range(80)]
    with ThreadPoolExecutor(80) as pool:
        sent = [pool.submit(client.post, "/score", files={"picture": (str(n), c)}) for n, c in enumerate(contents)]
        first = next(as_completed(sent)).result()
        assert (first.status_code, first.headers["Retry-After"], client.get("/health").status_code) == (503, "1", 200)
        gate.set()
    replies = [future.result() for future in sent]
    assert {reply.status_code for reply in replies} == {200, 503}
    served = {n: reply.json() for n, reply in enumerate(replies) if reply.is_success}
    assert all((r["id"], r["decision"]) == (str(n), ["allow", "review"][n % 2]) for n, r in served.items())
    assert float(re.search(r"batch_size_count (.*)", client.get("/metrics").text)[1]) < len(served) * 0.75
