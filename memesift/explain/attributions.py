"""What an explanation holds. Every value is in logits, and a positive one raises the score."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from memesift._core.records import IMAGE_MODALITY, JOINT, Array
from memesift._core.regions import Box
from memesift.explain.segmentation import Parts


@dataclass(frozen=True)
class Word:
    word: str
    value: float


@dataclass(frozen=True)
class Region:
    name: str  # such as "printed text at the top"
    printed: bool
    box: Box  # around all its `boxes`, in the image's pixels
    boxes: list[Box]  # of a part of the scene, without the text that lies on it
    value: float


@dataclass(frozen=True)
class Convergence:
    """How well the path integral of Integrated Gradients has converged."""

    delta: float  # the attributions' sum, minus the logit's change from the baseline
    steps: int
    converged: bool


@dataclass(frozen=True, kw_only=True)
class Attributions:
    """The values of a meme's words and regions. Their `shares` add up to the logit minus `baseline`."""

    baseline: float | None = None  # the logit with every word and region taken away
    words: list[Word] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    shares: dict[str, float] = field(default_factory=dict)  # image and text; by gradients also caption and marks
    heat: list[list[float]] | None = None  # Integrated Gradients' pixel attributions, summed on a grid
    convergence: Convergence | None = None

    @staticmethod
    def of(parts: Parts, by_area: Array, by_word: Array) -> "Attributions":
        """Name a meme's areas and words, and give each its value. The arrays follow `parts.areas` and `parts.spans`."""
        regions = []
        for area, value in zip(parts.areas, by_area.tolist(), strict=True):
            kind = "printed text" if area.printed else "scene"
            name = f"{kind} {_place_name(area.box, parts.image.size)}"
            regions.append(Region(name=name, printed=area.printed, box=area.box, boxes=area.boxes, value=value))
        words = []
        for (start, end), value in zip(parts.spans, by_word.tolist(), strict=True):
            words.append(Word(word=parts.text[start:end], value=value))
        shares = {IMAGE_MODALITY: float(by_area.sum()), "text": float(by_word.sum())}
        return Attributions(words=words, regions=regions, shares=shares)


def _place_name(box: Box, size: tuple[int, int]) -> str:
    """Say where a box lies in an image of this size, such as `at the top left`, `on the right` or `in the middle`."""
    left, top, right, bottom = box
    width, height = size
    row = _edge_name((top + bottom) / 2 / height, low="top", high="bottom")
    column = _edge_name((left + right) / 2 / width, low="left", high="right")
    if row:
        return f"at the {row} {column}".strip()
    if column:
        return f"on the {column}"
    return "in the middle"


def _edge_name(position: float, *, low: str, high: str) -> str:
    """Return the name of the edge that a position from 0 to 1 is near, or an empty text in the middle."""
    if position < 0.38:
        return low
    if position > 0.62:
        return high
    return ""


MIN_SHARE_TO_NAME = 0.25  # of the strongest part's value
_STRONG_WORD = 0.5  # of the strongest word's value
_PASSAGE_SHARE = 0.7
_LONGEST_PASSAGE = 10  # words
_PUNCTUATION = ".,;:!?\"'"


def sentence(decision: str, cause: str) -> str:
    """Tell the poster of a decision. `cause` is a closing clause, which an allowed meme's sentence leaves out."""
    if decision == "allow":
        return "An automated check did not flag this meme."
    action = "blocked this meme" if decision == "block" else "flagged this meme for review"
    return f"An automated check {action}, {cause}."


def reason(decision: str, modalities: dict[str, float], detail: Attributions) -> str:
    """Return one sentence that tells the poster the decision and its main causes.

    It holds words of their own meme and of no other, and no score.
    """
    causes = _whole_sides(modalities, detail)
    if detail.words:
        causes[_blamed_words(detail.words)] = max(word.value for word in detail.words)
    if detail.regions:
        region = max(detail.regions, key=lambda region: region.value)
        causes[f"the {region.name}"] = region.value
    minimum = MIN_SHARE_TO_NAME * max([1e-6, *causes.values()])
    named = [cause for cause, value in causes.items() if value >= minimum]
    named.sort(key=lambda cause: -causes[cause])
    if not named:
        examined = "no single word or part of the image" if detail.words else "neither its image nor its text"
        return sentence(decision, f"with {examined} standing out")
    return sentence(decision, f"mainly because of {' and '.join(named)}")


def _blamed_words(words: Sequence[Word]) -> str:
    """Quote the shortest passage that has most of the words' weight. Scattered words would mean nothing to a poster."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    least = _STRONG_WORD * max(0, *(word.value for word in words))
    weights = [word.value if word.value >= least else 0 for word in words]
    needed = _PASSAGE_SHARE * sum(weights)
    for length in range(1, min(len(words), _LONGEST_PASSAGE) + 1):
        totals = [sum(weights[start : start + length]) for start in range(len(words) - length + 1)]
        start = totals.index(max(totals))
        quoted = " ".join(word.word for word in words[start : start + length]).split()
        is_telling = any(part.strip(_PUNCTUATION).casefold() not in ENGLISH_STOP_WORDS for part in quoted)
        if totals[start] >= needed and is_telling and len(quoted) <= _LONGEST_PASSAGE:
            passage = " ".join(quoted)
            noun = "words" if len(quoted) > 1 else "word"
            return f"the {noun} \u201c{passage.strip(_PUNCTUATION) or passage}\u201d"
    return "its text as a whole"


def _whole_sides(modalities: dict[str, float], detail: Attributions) -> dict[str, float]:
    """Return the values of the post, the text and the image as wholes, each under the phrase that names it.

    The text is left out if it has values for its words, and the image if it has some for its regions.
    """
    text = modalities.get("text", 0.0)
    joint = modalities.get(JOINT, 0.0)
    post = modalities.get("post", 0.0)
    sides = {"the words posted with it": post}
    if not detail.words:
        sides["its text"] = text
    if not any(region.value for region in detail.regions):
        sides["its image"] = sum(modalities.values()) - text - joint - post
        sides["its image and text together"] = joint
    return sides
