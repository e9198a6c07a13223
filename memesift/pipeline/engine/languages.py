"""Notice when much of a job's text is in a language that its encoders don't know."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from memesift._core.records import Identity, Meme
from memesift._core.spelling import argument
from memesift.embedder.protocols import languages_of

MAX_SAMPLE = 400
MIN_BYTES = 24  # a few words don't tell their language
MAX_CHARACTERS = 300
MIN_CONFIDENCE = 0.8
MIN_SHARE = 0.2


class TextSample:
    """It samples texts at even steps through a job of any length."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._step = 1
        self._seen = 0

    def add(self, memes: Sequence[Meme]) -> None:
        """Sample the job's next memes. Whenever the sample is full, every other text is dropped."""
        first = -self._seen % self._step
        for meme in memes[first :: self._step]:
            self._texts.append((meme.text or "")[:MAX_CHARACTERS])
        self._seen += len(memes)
        while len(self._texts) > MAX_SAMPLE:
            self._texts = self._texts[::2]
            self._step *= 2

    def notes(self, features: Mapping[str, Identity]) -> list[str]:
        """Return a note if many of the texts are in languages that none of these features has learned."""
        languages_by_feature = {}
        for name, identity in features.items():
            languages = languages_of(identity)
            if languages:
                languages_by_feature[name] = languages
        if not languages_by_feature:
            return []
        learned = set[str]().union(*languages_by_feature.values())
        texts = [text for text in self._texts if len(text.encode(errors="ignore")) >= MIN_BYTES]
        guesses = _count_languages(texts)
        unknown = Counter({code: count for code, count in guesses.items() if code not in learned})
        if not unknown or unknown.total() < MIN_SHARE * len(texts):
            return []

        names = " and ".join(f"`{name}`" for name in languages_by_feature)
        codes = ", ".join(code for code, count in unknown.most_common(3) if count >= 0.1 * unknown.total())
        note = (
            f"about {unknown.total() / guesses.total():.0%} of the texts are in a language that "
            f"{names} did not learn ({codes or 'many'}), so their scores are unreliable"
        )
        if all(len(languages) == 1 for languages in languages_by_feature.values()):
            note += f". Embed and train with {argument('features', 'multilingual')}"
        return [note]


def _count_languages(texts: Sequence[str]) -> Counter[str]:
    """Count the texts by their language's code, and leave out those whose language is in doubt."""
    counts = Counter[str]()
    for text in texts:
        code, confidence = _identifier().classify(text)
        if confidence >= MIN_CONFIDENCE:
            counts[code] += 1
    return counts


@cache
def _identifier() -> Any:
    """Load py3langid's language identifier, once."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
