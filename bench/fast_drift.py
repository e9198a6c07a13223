"""What `--fast` does to the scores of heads that were trained on exact vectors.

    python -m bench.fast_drift --store STORE

HarMeme without its test split, in five grouped folds with seeds 100 to 102. Each held-out meme is scored with its
exact `image` vector and with its fast one. Intervals are from a bootstrap over groups.
"""

import numpy as np
from sklearn.metrics import roc_auc_score

from bench import common
from memesift._core.records import l2_normalise
from memesift.embedder import registry
from memesift.embedder.runner import Runner
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.folds import grouped_folds
from memesift.heads.head import take
from memesift.pipeline.engine.engine import Engine
from memesift.pipeline.engine.stored import whole_inputs
from memesift.pipeline.views.whole import whole_viewer
from memesift.store import Store


def main() -> None:
    folder = common.parser(__doc__, store=True).parse_args().store
    one = common.labelled(folder, ["harmeme"], common.WITHOUT_STANCE)
    y, groups = one.data.y, one.data.groups
    with Store(folder) as store:
        identity = registry.encoder_of(store.features.named()["image"]).fast()
        runner = Runner("cpu")
        with Engine(store, runner, embeds=[identity]) as engine:
            for batch in engine.run(one.data.memes, whole_viewer([identity], store, runner)):
                store.commit([], batch.cache.to_commit())
        quick = whole_inputs(store, {"image": identity}, one.data.memes)
    cosines = np.sum(l2_normalise(quick["image"]) * l2_normalise(one.data.inputs["image"]), axis=1)
    print(
        f"cosine: mean {cosines.mean():.3f}, 1st percentile {np.quantile(cosines, 0.01):.3f}, least {cosines.min():.3f}"
    )
    members, rng = np.unique(groups, return_inverse=True)[1], np.random.default_rng(0)
    size = members.max() + 1
    weights = [
        np.ones(len(y)),
        *(np.bincount(rng.integers(size, size=size), minlength=size)[members] for _ in range(500)),
    ]
    for name in ("auto", "logreg"):
        (head, inputs), scores = one.head(name), np.zeros((2, 3, len(y)))
        for row, seed in enumerate(range(100, 103)):
            for training, held in grouped_folds(y, groups, 5, seed):
                fitted = cross_validation.fit(head, take(inputs, training), y[training], groups[training])
                for side, given in enumerate((inputs, {**inputs, **quick})):
                    logits = fitted.head.logits(take(given, held))
                    scores[side, row, held] = cross_validation.predictions(logits, fitted.calibration).class_scores[
                        :, 1
                    ]
        aurocs = np.array(
            [[np.mean([roc_auc_score(y, s, sample_weight=w) for s in side]) for side in scores] for w in weights]
        )
        moved, flagged = scores[1] - scores[0], scores >= 0.5
        difference = common.estimate(aurocs[:, 1] - aurocs[:, 0], "+.4f")
        print(f"{name}: exact {aurocs[0, 0]:.4f}, fast {aurocs[0, 1]:.4f}, difference {difference}")
        print(f"  a score moves by {np.abs(moved).mean():.3f} on average ({moved.mean():+.3f} with its sign)")
        crossed, (before, after) = np.mean(flagged[0] != flagged[1]), flagged.mean(axis=(1, 2))
        print(f"  {crossed:.1%} cross 0.5; flagged {before:.1%}, then {after:.1%}")


if __name__ == "__main__":
    main()
