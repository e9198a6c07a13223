"""AUROC by the number of labels: `auto` beside `policy`, which has none, and `logreg`.

    python -m bench.learning_curve --store STORE --plot docs/learning-curve.svg

For each of 20 seeds, a set without its test split is halved by groups. Labels are drawn at random from one half,
and AUROC is measured on the other. Intervals are for the mean over seeds, on these memes.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from bench import common
from memesift._core.records import Array
from memesift.heads.evaluation.folds import grouped_folds
from memesift.heads.head import take

SEEDS = range(200, 220)
COUNTS = (10, 20, 50, 100, 200, 400, 800, 1500)
COLOURS = {"auto": "#D55E00", "policy": "#000000", "logreg": "#0072B2"}


def curves(one: common.Labelled) -> tuple[list[int], dict[str, Array]]:
    """The label counts, and for each head its AUROC (seeds, counts)."""
    y, groups = one.data.y, one.data.groups
    counts = [count for count in COUNTS if count < 0.48 * len(y)]
    aurocs = {name: np.zeros((len(SEEDS), len(counts))) for name in COLOURS}

    def auroc(name: str, training: Array, held: Array) -> float:
        if name != "policy" and len(set(y[training])) < 2:  # `train` falls back to the policy
            return auroc("policy", training, held) if name == "auto" else 0.5
        head, inputs = one.head(name)
        head.fit(take(inputs, training), y[training], groups[training])
        return float(roc_auc_score(y[held], head.predict_proba(take(inputs, held))[:, 1]))

    for row, seed in enumerate(SEEDS):
        pool, held = grouped_folds(y, groups, 2, seed)[0]
        pool = np.random.default_rng(seed).permutation(pool)
        aurocs["policy"][row] = auroc("policy", pool, held)
        for name in ("auto", "logreg"):
            aurocs[name][row] = [auroc(name, pool[:count], held) for count in counts]
    return counts, aurocs


def margin(values: Array) -> Array:
    return 2.093 * values.std(axis=0, ddof=1) / np.sqrt(len(values))  # Student's t for 20 seeds


def main() -> None:
    parser = common.parser(__doc__, store=True)
    parser.add_argument("--plot", type=Path, required=True)
    args = parser.parse_args()
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, (dataset, title) in zip(figure.subplots(1, 3), common.SETS.items(), strict=True):
        counts, aurocs = curves(common.labelled(args.store, [dataset], common.WITHOUT_STANCE))
        for name, values in aurocs.items():
            mean, spread = values.mean(axis=0), margin(values)
            axes.plot(counts, mean, color=COLOURS[name], label=name, linestyle="--" if name == "policy" else "-")
            axes.fill_between(counts, mean - spread, mean + spread, color=COLOURS[name], alpha=0.12, linewidth=0)
        axes.set(title=title, xscale="log", xlabel="Labels", ylabel="AUROC")
        axes.set_xticks(counts, map(str, counts), fontsize=8)
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        gains = aurocs["auto"] - aurocs["policy"]
        print(f"{title}: policy {aurocs['policy'].mean():.3f}")
        for place, count in enumerate(counts):
            means = ", ".join(f"{name} {aurocs[name][:, place].mean():.3f}" for name in ("auto", "logreg"))
            print(
                f"  {count} labels: {means}, auto - policy {gains[:, place].mean():+.3f} ± {margin(gains)[place]:.3f}"
            )
    figure.axes[0].legend(frameon=False)
    figure.savefig(args.plot, metadata={"Date": None, "Creator": None} if args.plot.suffix == ".svg" else None)


if __name__ == "__main__":
    main()
