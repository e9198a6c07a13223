"""`teach`: have a judge label stored memes, so that `train` can learn from its probabilities."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from scipy.special import expit

from memesift._core import arguments, splits
from memesift._core.arguments import Names, PathLike, Progress, checked
from memesift._core.errors import InputError, MemesiftError
from memesift._core.records import Meme, PolicyText, Problem
from memesift._core.tables import Tabular
from memesift.embedder.runner import Runner
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.moderation.judges.judge import Answer, Judge, JudgeOptions, JudgeUse, open_judge
from memesift.pipeline.engine.cache import FeatureCache
from memesift.pipeline.engine.engine import Engine
from memesift.pipeline.training import selection
from memesift.pipeline.training.gating import by_relevance
from memesift.pipeline.training.judge_answers import Agreement, agreement
from memesift.store import Store
from memesift.store.judge_labels import JudgeLabel

_BATCH_SIZE = 16  # memes, whose answers are committed together
_FOR_AGREEMENT = 0.2  # of the count, and up to the next so many memes
_MAX_FOR_AGREEMENT = 200
_CANDIDATES = 20_000  # or twice the count and those that it has labelled, if that is more


@dataclass(frozen=True)
class TeachReport(Tabular):
    taught: int  # memes that got the judge's label in this run
    positive: int  # of those, the ones that it finds more likely than not
    judge_labels: int  # in the store now
    judge: JudgeUse
    agreement: Agreement | None  # None where it has answered no meme that people have labelled
    problems: list[Problem]
    notes: list[str]


@checked
def teach(
    *,
    store: PathLike,
    judge: PathLike,
    count: int,
    datasets: Names = (),
    policy: PathLike | None = None,
    judge_model: str | None = None,
    judge_policy: PathLike | None = None,
    judge_prompt: PathLike | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> TeachReport:
    """Ask the judge about `count` memes that it has not labelled yet, outside the validation and test splits.

    Half are those nearest to the policy's subjects, and half are drawn at random. Where people have labelled memes, up
    to a fifth of the count goes to those, to measure how well the judge agrees. The other arguments are as for `score`.

    Its labels are no votes: only `train` reads them, and only for memes that no person has judged.
    """
    if count < 1:
        raise InputError(f"--count {count}: expected 1 or more")
    rules = read_policy(BUILT_IN if policy is None else Path(policy))
    named = arguments.values(datasets)
    options = JudgeOptions(judge=judge, model=judge_model, policy=judge_policy, prompt=judge_prompt)
    problems: list[Problem] = []
    labels: list[JudgeLabel] = []
    with Store(Path(store)) as target, open_judge(options) as source:
        if source is None or not target.catalog.is_writable:
            raise InputError("`teach` needs a --judge, and a --store that it can write to.")
        teacher = Judge(source, rules)
        labelled = _labelled(target, named)
        memes = _choose(target, teacher, rules, named, labelled, count)
        for batch, answers, cache in _ask(target, teacher, memes, device):
            new = []
            for meme, answer in zip(batch, answers, strict=True):
                if isinstance(answer, Answer):
                    probability = float(expit(max(answer.log_odds.values())))
                    new.append(JudgeLabel(meme, probability, teacher.identity.checkpoint, teacher.identity.key))
                else:
                    problems.append(meme.problem(answer))
            with target.catalog.writing():
                target.commit([], cache.to_commit())
                target.judge_labels.put(new)
            labels += new
            if progress:
                progress(len(labels) + len(problems), len(memes))
        return TeachReport(
            taught=len(labels),
            positive=sum(label.probability >= 0.5 for label in labels),
            judge_labels=sum(target.judge_labels.counts().values()),
            judge=source.use(len(labels), sum(own.contents for own in target.traffic.counts(named).values())),
            agreement=agreement(target, teacher.identity, labelled),
            problems=problems,
            notes=_notes(target, teacher, len(memes), count),
        )


def _labelled(store: Store, datasets: Sequence[str]) -> list[Meme]:
    """Return a meme for each content that people have labelled, and that may be trained on."""
    memes = selection.memes_of(store, datasets, labelled=True)
    trainable = [meme for meme in memes if meme.label is not None and not splits.held_out(meme.splits)]
    return list({meme.content_key: meme for meme in trainable}.values())


def _choose(
    store: Store, judge: Judge, policy: PolicyText, datasets: Sequence[str], labelled: Sequence[Meme], count: int
) -> list[Meme]:
    """Labels from another judge or prompt are replaced first, so that a head does not learn two policies."""
    earlier = store.judge_labels.all(datasets)
    done = {label.meme.content_key for label in earlier if label.question == judge.identity.key}

    def askable(memes: Sequence[Meme]) -> list[Meme]:
        readable = [meme for meme in memes if meme.has_image and judge.can_read(meme.whole())]
        return [meme for meme in readable if meme.content_key not in done]

    outdated = [label.meme for label in store.judge_labels.to_learn_from(datasets) if label.question]
    candidates = store.traffic.sample(datasets, max(_CANDIDATES, 2 * (count + len(done) + len(labelled))))
    unlabelled = askable([meme for meme in candidates if meme.label is None and meme.verdict is None])
    positives, negatives = (_shuffled(askable([meme for meme in labelled if meme.label == y])) for y in (1, 0))
    checks = _in_turn(positives, negatives)
    reserved = min(int(_FOR_AGREEMENT * count), _MAX_FOR_AGREEMENT)
    lessons = _in_turn(by_relevance(store, policy, unlabelled), _shuffled(unlabelled))
    ordered = [*checks[:reserved], *askable(outdated), *lessons, *checks[reserved:]]
    return list({meme.content_key: meme for meme in ordered}.values())[:count]


def _shuffled(memes: Sequence[Meme]) -> list[Meme]:
    return random.Random(0).sample(memes, len(memes))


def _in_turn(some: Sequence[Meme], others: Sequence[Meme]) -> list[Meme]:
    return [meme for meme in chain.from_iterable(zip_longest(some, others)) if meme]


def _ask(
    store: Store, judge: Judge, memes: Sequence[Meme], device: str
) -> Iterator[tuple[Sequence[Meme], list[Answer | MemesiftError], FeatureCache]]:
    size = max(_BATCH_SIZE, judge.concurrency)
    with Engine(store, Runner(device), total=len(memes)) as engine:

        def ask(batch: Sequence[Meme]) -> tuple[Sequence[Meme], list[Answer | MemesiftError], FeatureCache]:
            cache = engine.cache()
            return batch, judge.answers([meme.whole() for meme in batch], cache), cache

        yield from judge.map(ask, (memes[start : start + size] for start in range(0, len(memes), size)))


def _notes(store: Store, judge: Judge, asked: int, count: int) -> list[str]:
    notes = []
    if asked < count:
        notes.append(f"only {asked:,} memes outside the validation and test splits lacked this judge's label")
    others = sum(label.question != judge.identity.key for label in store.judge_labels.to_learn_from())
    if others:
        notes.append(f"`train` also learns from {others:,} labels of another judge, prompt or file")
    return notes
