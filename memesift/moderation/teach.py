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
from memesift._core.spelling import argument
from memesift._core.tables import Tabular
from memesift._core.wording import counted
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
_AGREEMENT_SHARE = 0.2  # of the count, which goes to memes that people have labelled
_MAX_FOR_AGREEMENT = 200  # memes
_CANDIDATES = 20_000  # or twice the count and those that it has labelled, if that is more


@dataclass(frozen=True)
class TeachReport(Tabular):
    """This says what the judge labelled, and how well it agrees with people."""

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
        raise InputError(f"{argument('count', count)}: expected 1 or more")
    rules = read_policy(BUILT_IN if policy is None else Path(policy))
    dataset_names = arguments.values(datasets)
    options = JudgeOptions(judge=judge, model=judge_model, policy=judge_policy, prompt=judge_prompt)
    problems: list[Problem] = []
    labels: list[JudgeLabel] = []
    with Store(Path(store)) as opened, open_judge(options) as source:
        if source is None or not opened.catalog.is_writable:
            raise InputError(f"`teach` needs a {argument('judge')}, and a {argument('store')} that it can write to.")
        teacher = Judge(source, rules)
        labelled = _trainable_labelled(opened, dataset_names)
        memes = _choose_memes(opened, teacher, rules, dataset_names, labelled, count)
        for batch, answers, cache in _ask_in_batches(opened, teacher, memes, device):
            new_labels = []
            for meme, answer in zip(batch, answers, strict=True):
                if isinstance(answer, Answer):
                    new_labels.append(_label_of(meme, answer, teacher))
                else:
                    problems.append(meme.problem(answer))
            with opened.catalog.writing():
                opened.commit([], cache.to_commit())
                opened.judge_labels.put(new_labels)
            labels += new_labels
            if progress:
                progress(len(labels) + len(problems), len(memes))
        contents = sum(counts.contents for counts in opened.traffic.counts(dataset_names).values())
        return TeachReport(
            taught=len(labels),
            positive=sum(label.probability >= 0.5 for label in labels),
            judge_labels=sum(opened.judge_labels.counts().values()),
            judge=source.use(len(labels), contents),
            agreement=agreement(opened, teacher.identity, labelled),
            problems=problems,
            notes=_notes(opened, teacher, len(memes), count),
        )


def _label_of(meme: Meme, answer: Answer, judge: Judge) -> JudgeLabel:
    """Return the judge's label for a meme: the probability of the rule that it is likeliest to break."""
    probability = float(expit(max(answer.log_odds.values())))
    return JudgeLabel(meme=meme, probability=probability, judge=judge.identity.checkpoint, question=judge.identity.key)


def _trainable_labelled(store: Store, datasets: Sequence[str]) -> list[Meme]:
    """Return a meme for each content that people have labelled, and that may be trained on."""
    memes = selection.memes_of(store, datasets, labelled=True)
    trainable = [meme for meme in memes if meme.label is not None and not splits.held_out(meme.splits)]
    return list({meme.content_key: meme for meme in trainable}.values())


def _choose_memes(
    store: Store, judge: Judge, policy: PolicyText, datasets: Sequence[str], labelled: Sequence[Meme], count: int
) -> list[Meme]:
    """Return up to `count` memes to ask the judge about, in the order of asking.

    A few that people have labelled come first, to measure agreement. Labels from another judge or prompt are replaced
    next, so that a head does not learn two policies. Then relevant and random memes alternate.
    """
    earlier = store.judge_labels.all(datasets)
    done = {label.meme.content_key for label in earlier if label.question == judge.identity.key}

    def askable(memes: Sequence[Meme]) -> list[Meme]:
        """Return the memes that the judge can read, and has not labelled yet."""
        readable = [meme for meme in memes if meme.has_image and judge.can_read(meme.whole())]
        return [meme for meme in readable if meme.content_key not in done]

    outdated = [label.meme for label in store.judge_labels.to_learn_from(datasets) if label.question]
    candidates = store.traffic.sample(datasets, max(_CANDIDATES, 2 * (count + len(done) + len(labelled))))
    unlabelled = askable([meme for meme in candidates if meme.label is None and meme.verdict is None])
    positives = askable([meme for meme in labelled if meme.label == 1])
    negatives = askable([meme for meme in labelled if meme.label == 0])
    checks = _interleaved(_shuffled(positives), _shuffled(negatives))
    reserved = min(int(_AGREEMENT_SHARE * count), _MAX_FOR_AGREEMENT)
    lessons = _interleaved(by_relevance(store, policy, unlabelled), _shuffled(unlabelled))
    ordered = [*checks[:reserved], *askable(outdated), *lessons, *checks[reserved:]]
    return list({meme.content_key: meme for meme in ordered}.values())[:count]


def _shuffled(memes: Sequence[Meme]) -> list[Meme]:
    """Return the memes in a random order that is the same in every run."""
    return random.Random(0).sample(memes, len(memes))


def _interleaved(first: Sequence[Meme], second: Sequence[Meme]) -> list[Meme]:
    """Take from the two lists alternately, until both are used up."""
    return [meme for meme in chain.from_iterable(zip_longest(first, second)) if meme]


def _ask_in_batches(
    store: Store, judge: Judge, memes: Sequence[Meme], device: str
) -> Iterator[tuple[Sequence[Meme], list[Answer | MemesiftError], FeatureCache]]:
    """Ask the judge about the memes, and yield each batch with its answers and the cache that holds them."""
    size = max(_BATCH_SIZE, judge.concurrency)
    with Engine(store, Runner(device), total=len(memes)) as engine:

        def ask(batch: Sequence[Meme]) -> tuple[Sequence[Meme], list[Answer | MemesiftError], FeatureCache]:
            cache = engine.cache()
            return batch, judge.answers([meme.whole() for meme in batch], cache), cache

        batches = (memes[start : start + size] for start in range(0, len(memes), size))
        yield from judge.map(ask, batches)


def _notes(store: Store, judge: Judge, asked: int, count: int) -> list[str]:
    """Return notes on too few memes to ask about, and on other judges' labels that `train` will learn from."""
    notes = []
    if asked < count:
        notes.append(f"only {counted(asked, 'meme')} outside the validation and test splits lacked this judge's label")
    others = sum(label.question != judge.identity.key for label in store.judge_labels.to_learn_from())
    if others:
        notes.append(f"`train` also learns from {counted(others, 'label')} of another judge, prompt or file")
    return notes
