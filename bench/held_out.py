"""Train with the defaults and evaluate on a published test split. For reports only: choose nothing by it.

python -m bench.held_out --store STORE --dataset harmeme [--whole-images]
"""

import tempfile

import memesift
from bench import common


def main() -> None:
    parser = common.parser(__doc__, store=True)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--whole-images", action="store_true")
    args = parser.parse_args()
    for head, features in (("auto", common.DEFAULT), ("logreg", common.DEFAULT[:2])):
        with tempfile.TemporaryDirectory() as model:
            memesift.train(
                store=args.store,
                out=model,
                head=head,
                features=features,
                datasets=args.dataset,
                whole_images=args.whole_images,
            )
            result = memesift.evaluate(store=args.store, model=model, split="test", datasets=args.dataset)
        for title, found in (("official", result), (f"without {result.leaked} leaked", result.without_leaked)):
            print(
                f"{head}, {title}, n = {found.n}: AUROC {found.auroc:.3f}",
                "({:.3f} to {:.3f}),".format(*found.intervals["auroc"]),
                f"accuracy {found.accuracy:.3f}, macro-F1 {found.macro_f1:.3f}",
            )


if __name__ == "__main__":
    main()
