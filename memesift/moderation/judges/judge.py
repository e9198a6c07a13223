"""A judge that is ready to be asked about views, whether it is on a server or in a checkpoint."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from memesift._core.arguments import PathLike
from memesift._core.errors import InputError, ItemError, MemesiftError
from memesift._core.records import PolicyText, View
from memesift._core.spelling import argument
from memesift._core.wording import counted
from memesift.embedder.encoders import judge as checkpoint_judge
from memesift.moderation.judges.client import ServerClient, is_address
from memesift.moderation.judges.prompts import Prompt, read_prompt_file
from memesift.moderation.judges.served import JudgeServer
from memesift.pipeline.decide import ANY_RULE
from memesift.pipeline.engine.cache import FeatureCache
from memesift.sources.image_decoding import DECODER_VERSION

T = TypeVar("T")
R = TypeVar("R")

_BATCHES_AHEAD = 3


@dataclass(frozen=True, kw_only=True)
class JudgeOptions:
    """These are the arguments `judge` and `judge_*` of `score`, without their prefix."""

    judge: PathLike | None = None  # an address, or a checkpoint
    model: str | None = None
    policy: PathLike | None = None  # a file of prose
    prompt: PathLike | None = None  # a file that is sent as it stands
    share: float | str | None = None

    def check(self) -> None:
        """Raise `InputError` if an option lacks the kind of judge that it needs, or if two exclude each other."""
        example = "such as http://127.0.0.1:8080/v1"
        for_server = {"judge_model": self.model, "judge_policy": self.policy, "judge_prompt": self.prompt}
        for name, value in for_server.items():
            if value is not None and not is_address(self.judge):
                raise InputError(f"{argument(name)} needs a {argument('judge')} on a server, {example}.")
        if self.share is not None and self.judge is None:
            raise InputError(f"{argument('judge_share')} needs a {argument('judge')}, {example}.")
        if self.policy is not None and self.prompt is not None:
            raise InputError(f"Give {argument('judge_policy')} or {argument('judge_prompt')}, and not both.")

    def own_prompt(self) -> Prompt | None:
        """Read the user's prompt or prose policy, or return None if the model's policy is to be asked."""
        if self.policy is not None:
            return Prompt.of_prose(read_prompt_file(Path(self.policy)))
        if self.prompt is not None:
            return Prompt.verbatim(read_prompt_file(Path(self.prompt)))
        return None


@dataclass(frozen=True)
class JudgeUse:
    """This says what a job asked of its judge. The last three are None for a checkpoint, and 0 where all was cached."""

    model: str
    judged: int  # memes that have its answer, from the cache or not
    share: float  # of all the job's memes
    requests: int | None  # that the server answered
    prompt_tokens: int | None  # as the server counts them
    completion_tokens: int | None

    def __str__(self) -> str:
        judged = f"{self.model} judged {counted(self.judged, 'meme')}, which is {self.share:.1%}"
        if self.requests is None:
            return judged
        cost = f"{judged}. That took {counted(self.requests, 'new request')}"
        if self.requests and not self.prompt_tokens:  # the server did not say
            return cost
        return f"{cost}, with {self.prompt_tokens:,} prompt and {self.completion_tokens:,} completion tokens"


class Answer(NamedTuple):
    """This is a judge's answer about one view."""

    log_odds: dict[str, float]  # that each rule is broken
    is_cut: bool  # whether the judge saw only the beginning of the text


class JudgeSource(NamedTuple):
    """This is an opened judge without a policy. It outlasts a change of the model, and so of the policy."""

    options: JudgeOptions
    own_prompt: Prompt | None
    server: JudgeServer | None

    def use(self, judged: int, memes: int) -> JudgeUse:
        """Report what the judge has been asked so far, given that it answered about `judged` of so many `memes`."""
        server = self.server
        return JudgeUse(
            model=server.model if server else str(self.options.judge),
            judged=judged,
            share=judged / max(memes, 1),
            requests=server.requests if server else None,
            prompt_tokens=server.prompt_tokens if server else None,
            completion_tokens=server.completion_tokens if server else None,
        )


@contextmanager
def open_judge(options: JudgeOptions) -> Iterator[JudgeSource | None]:
    """Check the options and yield their judge, or None without one. A server's client is closed afterwards."""
    options.check()
    own_prompt = options.own_prompt()
    if is_address(options.judge):
        with closing(ServerClient(str(options.judge))) as client:
            yield JudgeSource(options=options, own_prompt=own_prompt, server=JudgeServer(client, options.model))
    elif options.judge is not None:
        yield JudgeSource(options=options, own_prompt=None, server=None)
    else:
        yield None


class Judge:
    """A judge answers one policy about views.

    A server gets one question about the whole policy, since each costs a request. A checkpoint answers each rule.
    """

    def __init__(self, source: JudgeSource, policy: PolicyText) -> None:
        self._rules = list(policy.rules)
        self._encode = None
        self.concurrency = source.server.concurrency if source.server else 1
        if source.server is None:
            identity = checkpoint_judge.Judge.identify(str(source.options.judge), DECODER_VERSION)
            self.identity = checkpoint_judge.Judge(identity).with_policy(policy, default=False)
            return
        prompt = source.own_prompt or Prompt.of_policy(policy)
        self.identity = source.server.identity(prompt)
        self._encode = partial(source.server.answer, prompt)
        if source.own_prompt or len(self._rules) > 1:
            self._rules = [ANY_RULE]

    def can_read(self, view: View) -> bool:
        """Tell whether the judge has anything to go by in this view. One that reads only text needs some words."""
        return self.identity.reads != "text" or bool((view.text or "").strip())

    def answers(self, views: Sequence[View], cache: FeatureCache) -> list[Answer | MemesiftError]:
        """Return the judge's answer about each view, from the cache or by asking, or else the error that it gave."""
        views = [view._replace(text=view.text or "") for view in views]
        failure = None
        try:
            cache.fill((views, [self.identity]), encode=self._encode)
        except MemesiftError as error:  # the memes that are not asked about don't need it, so the job goes on
            failure = ItemError(f"the judge failed: {error}")
        answers: list[Answer | MemesiftError] = []
        for view, value in zip(views, cache.values(views, self.identity), strict=True):
            if value is None or value.array is None:
                error_of_view = cache.failure([view]) or cache.file_error(view.meme) or failure
                answers.append(error_of_view or ItemError("the judge gave no answer"))
            else:
                log_odds = dict(zip(self._rules, value.array.tolist(), strict=True))
                answers.append(Answer(log_odds=log_odds, is_cut="truncated_at" in (value.details or {})))
        return answers

    def map(self, ask: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
        """Yield `ask(batch)` for each batch, in order.

        A server is asked about some batches at once, so that its requests don't dry up between them.
        """
        if self._encode is None:
            yield from map(ask, batches)
            return
        threads = ThreadPoolExecutor(_BATCHES_AHEAD + 1, "memesift-judge")
        queue: deque[Future[R]] = deque()
        try:
            for batch in batches:
                queue.append(threads.submit(ask, batch))
                while queue and (queue[0].done() or len(queue) > _BATCHES_AHEAD):
                    yield queue.popleft().result()
            while queue:
                yield queue.popleft().result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
