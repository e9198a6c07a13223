"""The service without a model's folder, and with a judge on a server."""

import threading
from concurrent.futures import ThreadPoolExecutor

from memesift.moderation.judges.judge import JudgeOptions
from memesift.moderation.scoring.session import ScoreOptions
from memesift.pipeline import shipped
from tests.fakes import BLUE, square
from tests.model_server import words_of, yes_with


def test_it_needs_no_model_and_a_slow_judge_holds_up_no_other_meme(fake_built_in, serve, server, tmp_path):
    asked = threading.Event()
    may_answer = threading.Event()

    def answer(request):
        if "slow" in words_of(request):
            asked.set()
            may_answer.wait(60)
        return yes_with(0.9)

    server.answer = answer
    client = serve(None, options=ScoreOptions(trust_text=True, judge=JudgeOptions(judge=server.address, share=1)))
    files = {"image": square(tmp_path / "a.png", BLUE).read_bytes()}
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(client.post, "/score", files=files, data={"text": "slow"})
        assert asked.wait(60)
        quick = client.post("/score", files=files, data={"text": "quick"}).json()
        assert not slow.done()
        may_answer.set()
    assert quick["decided_by"] == "judge"
    assert quick["fingerprint"] == shipped.load("default").fingerprint
    assert slow.result().json()["decision"] == "review"
