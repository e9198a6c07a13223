"""A judge on a server: one yes-or-no question for each view, answered by the log-probabilities of its first token."""

import asyncio
import base64
import io
import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from PIL import Image

from memesift._core.errors import InputError, ItemError, MemesiftError
from memesift._core.records import Identity, Value
from memesift._core.spelling import argument
from memesift.embedder.encoders.judge import Judge
from memesift.embedder.protocols import MIN_YES_OR_NO
from memesift.moderation.judges.client import JudgeError, RejectedError, ServerClient
from memesift.moderation.judges.prompts import MAX_TEXT, Prompt
from memesift.pipeline.engine import image_tasks
from memesift.pipeline.engine.tasks import Outcome, Task
from memesift.sources.image_decoding import DECODER_VERSION

_QUESTION = {"max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": 20}  # Ollama gives no more than 20
# Ways to turn thinking off. Ollama reads the first key and the others the second, and some servers reject either.
_SWITCHES: list[dict[str, Any]] = [
    {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}},
    {"chat_template_kwargs": {"enable_thinking": False}},
    {},
]
_AROUND_A_WORD = " \t\u2581\u0120.,!*"  # with the two marks that tokenizers write for a space
_LEAST_PROBABILITY = 1e-9


class JudgeServer:
    """This asks one model of a server, and counts the requests and tokens that it has used."""

    def __init__(self, client: ServerClient, model: str | None) -> None:
        self._client = client
        self.concurrency = client.concurrency
        self._decoded = asyncio.Semaphore(2 * client.concurrency)  # images that wait in memory
        self._switches = _SWITCHES
        self.model = model or self._only_model()
        self.requests = 0
        self.prompt_tokens = 0
        self.completion_tokens = 0

    def _only_model(self) -> str:
        """Return the name of the server's one model, or raise an error if it does not list exactly one."""
        advice = f"Name its model with {argument('judge_model')}"
        try:
            listing = self._client.start(self._client.request("/models")).result()
            names = [str(model["id"]) for model in listing["data"]]
        except JudgeError as error:
            raise MemesiftError(f"The judge's server does not list its models: {error}. {advice}.") from None
        except (KeyError, TypeError):
            names = []
        if len(names) != 1:
            listed = self._client.quoted(", ".join(names)) or "none"
            raise InputError(f"The judge's server lists these models: {listed}. {advice}.")
        return names[0]

    def identity(self, prompt: Prompt) -> Identity:
        """Return the identity that answers are cached by: the model's name and the prompt, but not the address."""
        return Identity(
            encoder=Judge.name,
            kind="vector",
            reads="both",
            revision=f"served:{self.model}",
            checkpoint=self.model,
            options={"prompt": json.dumps(asdict(prompt))},
            decoder_version=DECODER_VERSION,
        )

    def answer(self, prompt: Prompt, tasks: Sequence[Task]) -> list[Outcome]:
        """Ask about all tasks side by side, and return each one's log-odds or error.

        Several threads may call this at once, and share the client's limit.
        """
        futures = [self._client.start(self._ask(prompt, task)) for task in tasks]
        return [future.result() for future in futures]

    async def _ask(self, prompt: Prompt, task: Task) -> Outcome:
        """Ask about one view, and return the log-odds of yes as a value to cache, or else the error."""
        text = task.text or ""
        try:
            async with self._decoded:
                image_url = await asyncio.to_thread(_image_url, task)
                reply = await self._chat(prompt.messages(image_url, text))
            self._count_usage(reply)
            log_odds = log_odds_of(reply)
        except JudgeError as error:
            return JudgeError(f"the judge failed: {error}")
        except ItemError as error:
            return error
        details = {"truncated_at": MAX_TEXT} if len(text) > MAX_TEXT else None
        return Value(np.array([log_odds], dtype=np.float16), details=details)

    async def _chat(self, messages: list[dict[str, Any]]) -> Any:
        """Send the messages with thinking turned off, and return the reply's JSON.

        The first switches that the server accepts are used from then on.
        """
        body = {"model": self.model, "messages": messages, **_QUESTION}
        *doubtful, plainest = self._switches
        for switches in doubtful:
            try:
                reply = await self._client.request("/chat/completions", body | switches)
            except RejectedError:
                continue
            self._switches = [switches]
            return reply
        reply = await self._client.request("/chat/completions", body | plainest)
        self._switches = [plainest]
        return reply

    def _count_usage(self, reply: Any) -> None:
        """Count an answered request, and the tokens that its reply reports."""
        self.requests += 1
        match reply:
            case {"usage": {"prompt_tokens": int(prompt), "completion_tokens": int(completion)}}:
                self.prompt_tokens += prompt
                self.completion_tokens += completion


def log_odds_of(reply: Any) -> float:
    """Return the log-odds of yes against no, each summed over its spellings."""
    try:
        listed = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        tokens = [(entry["token"].strip(_AROUND_A_WORD).lower(), _probability(entry["logprob"])) for entry in listed]
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError):
        tokens = []
    total = sum(probability for _, probability in tokens)
    if not 0 < total < 1.01:  # also NaN
        raise JudgeError("its reply has no usable log-probabilities. Use a server that gives `top_logprobs`")
    yes = sum(probability for token, probability in tokens if token == "yes")
    no = sum(probability for token, probability in tokens if token == "no")
    if yes + no < MIN_YES_OR_NO:
        raise JudgeError(
            f"yes and no have only {yes + no:.0%} of its first token's probability. "
            "Use a model that answers at once, or turn its thinking off"
        )
    # A word that is not listed is no likelier than the least that is, nor than all that is left.
    unlisted = min(1 - total, *(probability for _, probability in tokens))
    yes = max(yes or unlisted, _LEAST_PROBABILITY)
    no = max(no or unlisted, _LEAST_PROBABILITY)
    return math.log(yes / no)


def _probability(log_probability: float | None) -> float:
    """Convert a log-probability. JSON has no minus infinity, so a server may write null for it."""
    return 0 if log_probability is None else math.exp(log_probability)


def _image_url(task: Task) -> str:
    """Return the view's pixels as the `data:` address of a new JPEG, and so without the file's metadata."""
    assert task.file
    step = image_tasks.Preprocessing(encoder=Judge.name, preprocess=Judge.preprocess, decoded_side=0)
    wanted = image_tasks.Wanted(key=Judge.name, frame=task.frame, region=task.region, boxes=None)
    (pixels,) = image_tasks.prepare_inputs({Judge.name: step}, image_tasks.Decoding(task.file, [wanted]))
    jpeg = io.BytesIO()
    Image.fromarray(pixels).save(jpeg, "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
