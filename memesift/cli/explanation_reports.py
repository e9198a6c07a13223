"""How explanations read in a terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from memesift.cli.terminal import clipped, show, show_tinted, table

if TYPE_CHECKING:
    from memesift.pipeline.attribution.explainer import Explanation
    from memesift.pipeline.attribution.whole_split import SplitExplanation

_BAR = 20


def _bars(title: str, values: Mapping[str, float], form: str = "+.2f") -> None:
    from memesift.explain.colours import scale, tint

    full = scale(list(values.values()))
    width = max(map(len, values), default=0)
    show(f"\n{title}", "bold")
    for name, value in values.items():
        bar = ("+" if value > 0 else "-") * round(_BAR * abs(value) / full)
        show_tinted([(f"  {name:<{width}} {value:{form}} ", None), (bar, tint(value, 1e-9))])


def explained(found: Explanation) -> None:
    from memesift.explain.colours import scale, tint

    kind = "score" if found.calibrated else "uncalibrated score"
    block = "" if found.thresholds.block is None else f", block from {found.thresholds.block:.3f}"
    show(
        f"{found.id}: {found.decision}, {kind} {found.score:.3f} (review from {found.thresholds.review:.3f}{block})",
        "bold",
    )
    show(found.reason)
    if found.seen_in:
        show(f"The view that decided: {found.seen_in}")
    split = found.split
    _bars(f"What moved the score from {split.start_score:.3f}, which is that of {split.compared_with}", split.parts)
    if found.baseline is None and abs(found.interaction) >= 0.005:
        show(f"  of which {found.interaction:+.2f} needs image and text together")
    show("  Each +0.7 doubles the odds that it is one to flag.")
    if found.words:
        full = scale([word.value for word in found.words])
        strongest = sorted(found.words, key=lambda word: -abs(word.value))[:5]
        show("\nWords: orange raises the score, blue lowers it", "bold")
        show_tinted([("  ", None), *((f"{clipped(word.word)} ", tint(word.value, full)) for word in found.words)])
        show("  " + ", ".join(f"{clipped(word.word)} {word.value:+.2f}" for word in strongest))
    if found.regions:
        _bars("Regions", {f"{number}. {r.name}": r.value for number, r in enumerate(found.regions, 1)})
    if found.convergence:
        show(f"\nConvergence delta {found.convergence.delta:+.3f}, after {found.convergence.steps} steps")
    if found.word_by_word:
        show("\nThe score after each word", "bold")
        show("  " + ", ".join(f"{clipped(word.word)} {word.score:.2f}" for word in found.word_by_word))
    if found.lines:
        show("\nNearest lines of the policy, in standard deviations above the usual meme", "bold")
        table(["nearness", "under", "line"], [[f"{near.nearness:+.1f}", near.side, near.line] for near in found.lines])
    if found.neighbours:
        show("\nNearest labelled memes", "bold")
        table(
            ["id", "similarity", "label", "text"],
            [[n.id, n.similarity, n.label, clipped(n.text)] for n in found.neighbours],
        )


def explained_split(found: SplitExplanation) -> None:
    show(f"{found.n:,} memes of {', '.join(found.datasets)}, split {found.split}. Values are in logits.")
    _bars("Mean size of each modality's value", found.modalities, ".2f")
    for title, terms in (("Words", found.words), ("Tags", found.tags)):
        if terms:
            named = {f"{clipped(term.name, 30)} ({term.memes})": term.value for term in terms}
            _bars(f"{title} that go with a higher or lower score, and in how many memes", named)
    if found.groups:
        show("\nLook-alike images that raise the score most", "bold")
        table(
            ["value", "memes", "typical words", "typical tags", "examples"],
            [[f"{g.value:+.2f}", g.memes, *map(", ".join, (g.words, g.tags, g.examples[:2]))] for g in found.groups],
        )
