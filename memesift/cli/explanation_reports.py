"""Print explanations in a terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from memesift._core.wording import counted
from memesift.cli.terminal import clipped, show, show_tinted, table

if TYPE_CHECKING:
    from memesift.pipeline.attribution.explainer import Explanation
    from memesift.pipeline.attribution.whole_split import SplitExplanation

_BAR_WIDTH = 20  # characters, for the largest value
_STRONGEST_WORDS = 5


def show_explanation(explanation: Explanation) -> None:
    """Print one meme's decision, and each kind of evidence that its explanation holds."""
    _show_decision(explanation)
    _show_what_moved_the_score(explanation)
    if explanation.words:
        _show_words(explanation)
    if explanation.regions:
        values = {f"{number}. {region.name}": region.value for number, region in enumerate(explanation.regions, 1)}
        _show_bars("Regions", values)
    convergence = explanation.convergence
    if convergence:
        show(f"\nConvergence delta {convergence.delta:+.3f}, after {convergence.steps} steps")
    if explanation.word_by_word:
        show("\nThe score after each word", "bold")
        show("  " + ", ".join(f"{clipped(word.word)} {word.score:.2f}" for word in explanation.word_by_word))
    if explanation.lines:
        show("\nNearest lines of the policy, in standard deviations above the usual meme", "bold")
        lines = [[f"{line.nearness:+.1f}", line.side, line.line] for line in explanation.lines]
        table(["nearness", "under", "line"], lines)
    if explanation.neighbours:
        show("\nNearest labelled memes", "bold")
        rows = [[meme.id, meme.similarity, meme.label, clipped(meme.text)] for meme in explanation.neighbours]
        table(["id", "similarity", "label", "text"], rows)


def _show_decision(explanation: Explanation) -> None:
    """Print the decision with its score, the thresholds, the reason and the view that decided."""
    kind = "score" if explanation.calibrated else "uncalibrated score"
    thresholds = f"review from {explanation.thresholds.review:.3f}"
    if explanation.thresholds.block is not None:
        thresholds += f", block from {explanation.thresholds.block:.3f}"
    show(f"{explanation.id}: {explanation.decision}, {kind} {explanation.score:.3f} ({thresholds})", "bold")
    show(explanation.reason)
    if explanation.seen_in:
        show(f"The view that decided: {explanation.seen_in}")


def _show_what_moved_the_score(explanation: Explanation) -> None:
    """Print a bar for each part of the meme, such as its image or text, in logits."""
    split = explanation.split
    title = f"What moved the score from {split.start_score:.3f}, which is that of {split.compared_with}"
    _show_bars(title, split.parts)
    if explanation.baseline is None and abs(explanation.interaction) >= 0.005:
        show(f"  of which {explanation.interaction:+.2f} needs image and text together")
    show("  Each +0.7 doubles the odds that it is one to flag.")


def _show_words(explanation: Explanation) -> None:
    """Print the text with each word tinted by its attribution, and then the values of the strongest words."""
    from memesift.explain.colours import scale, tint

    words = explanation.words
    full_scale = scale([word.value for word in words])
    tinted = [(f"{clipped(word.word)} ", tint(word.value, full_scale)) for word in words]
    strongest = sorted(words, key=lambda word: -abs(word.value))[:_STRONGEST_WORDS]
    show("\nWords: orange raises the score, blue lowers it", "bold")
    show_tinted([("  ", None), *tinted])
    show("  " + ", ".join(f"{clipped(word.word)} {word.value:+.2f}" for word in strongest))


def show_split_explanation(explanation: SplitExplanation) -> None:
    """Print the modalities, words, tags and groups of images that drive a model's scores on a whole split."""
    datasets = ", ".join(explanation.datasets)
    show(f"{counted(explanation.n, 'meme')} of {datasets}, split {explanation.split}. Values are in logits.")
    _show_bars("Mean size of each modality's value", explanation.modalities, ".2f")
    for title, terms in (("Words", explanation.words), ("Tags", explanation.tags)):
        if terms:
            values = {f"{clipped(term.name, 30)} ({term.memes})": term.value for term in terms}
            _show_bars(f"{title} that go with a higher or lower score, and in how many memes", values)
    if explanation.groups:
        show("\nLook-alike images that raise the score most", "bold")
        rows = []
        for group in explanation.groups:
            examples = ", ".join(group.examples[:2])
            rows.append([f"{group.value:+.2f}", group.memes, ", ".join(group.words), ", ".join(group.tags), examples])
        table(["value", "memes", "typical words", "typical tags", "examples"], rows)


def _show_bars(title: str, values: Mapping[str, float], number_format: str = "+.2f") -> None:
    """Print a bar chart of named values, whose bars are made of plus or minus signs."""
    from memesift.explain.colours import scale, tint

    full_scale = scale(list(values.values()))
    name_width = max((len(name) for name in values), default=0)
    show(f"\n{title}", "bold")
    for name, value in values.items():
        sign = "+" if value > 0 else "-"
        bar = sign * round(_BAR_WIDTH * abs(value) / full_scale)
        colour = tint(value, 1e-9)  # at full strength, since the length shows the size
        show_tinted([(f"  {name:<{name_width}} {value:{number_format}} ", None), (bar, colour)])
