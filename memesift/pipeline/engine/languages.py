"""Notice when much of a job's text is in a language that its encoders don't know."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from memesift._core.records import Identity, Meme
from memesift.embedder.protocols import languages_of

MAX_SAMPLE = 400
MIN_BYTES, MAX_CHARACTERS = 24, 300  # a few words don't tell their language
MIN_CONFIDENCE = 0.8
MIN_SHARE = 0.2


class TextSample:
    """Texts at even steps through a job of any length."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._step = 1
        self._seen = 0

    def add(self, memes: Sequence[Meme]) -> None:
        self._texts += [(meme.text or "")[:MAX_CHARACTERS] for meme in memes[-self._seen % self._step :: self._step]]
        self._seen += len(memes)
        while len(self._texts) > MAX_SAMPLE:
            self._texts, self._step = self._texts[::2], 2 * self._step

    def notes(self, features: Mapping[str, Identity]) -> list[str]:
        known = {name: own for name, identity in features.items() if (own := languages_of(identity))}
        texts = [text for text in self._texts if len(text.encode(errors="ignore")) >= MIN_BYTES] if known else []
        guesses = Counter(
            code for code, sure in (_identifier().classify(text) for text in texts) if sure >= MIN_CONFIDENCE
        )
        unknown = Counter({code: n for code, n in guesses.items() if not any(code in own for own in known.values())})
        if not unknown or unknown.total() < MIN_SHARE * len(texts):
            return []
        codes = ", ".join(code for code, count in unknown.most_common(3) if count >= 0.1 * unknown.total())
        advice = ". Embed and train with --features multilingual" * all(len(own) == 1 for own in known.values())
        return [
            f"about {unknown.total() / guesses.total():.0%} of the texts are in a language that "
            f"{' and '.join(f'`{name}`' for name in known)} did not learn ({codes or 'many'}), "
            f"so their scores are unreliable{advice}"
        ]


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
