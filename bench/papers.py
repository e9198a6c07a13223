"""Nguyen's Table I and Badour and Brown's two systems on any datasets, beside their published figures.

    python -m bench.papers --store STORE --target hateful_memes --mix mami --split test_seen
    python -m bench.papers --store STORE --target harmeme --mix multioff --stand-ins --epochs 2

The store holds the datasets, imported by `memesift embed`. Features that it lacks are added. Every row is an
ordinary `train` and `evaluate`, with one seed. Finished rows are kept in --models, and a broken run resumes.
"""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import memesift
from bench import common
from memesift._core import splits
from memesift._core.records import digest
from memesift.heads.model import Model

NGUYEN = "best test epoch, 1,000 balanced memes"
BADOUR = "their own 80% split"
SIGLIP2, MINILM = "google/siglip2-base-patch16-224", "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Row:
    title: str
    published: str  # AUROC and accuracy on Hateful Memes
    protocol: str
    head: str
    features: str
    settings: dict[str, object] = field(default_factory=dict)
    mixed: bool = False
    staged: bool = False
    balanced: bool = False


def rows(base: str, tuning: dict[str, object]) -> list[Row]:
    """`base` ends the names of git-base's features. Where it is empty, one checkpoint serves for both of Nguyen's."""

    def nguyen(title: str, published: str, features: str, **options: bool) -> Row:
        return Row(title, published, NGUYEN, "git", features, tuning, **options)

    best = "tokens,words,caption.clean"
    return [
        nguyen("Base", "0.5946, 0.581", f"tokens{base},words"),
        nguyen("+ caption", "0.6586, 0.595", f"tokens{base},words,caption{base}"),
        nguyen("+ inpainted caption", "0.6675, 0.627", f"tokens{base},words,caption{base}-clean" if base else best),
        *[nguyen("COCO model + inpainted caption", "0.6956, 0.646", best)] * bool(base),
        nguyen("Mix", "0.7193, 0.658", best, mixed=True),
        nguyen("Mix, then the target", "0.7226, 0.671", best, mixed=True, staged=True),
        nguyen("Mix, balanced", "0.6804, 0.640", best, mixed=True, balanced=True),
        Row("Caption and text, BiLSTM", "0.648, 0.642", BADOUR, "bilstm", "caption,words"),
        Row("Segments and SBERT, three layers", "0.794, 0.750", BADOUR, "mlp", "segments,sbert", {"layers": 2}),
        Row("memesift's `auto`", "", "", "auto", ",".join(common.WITHOUT_STANCE)),
    ]


def main() -> None:
    parser = common.parser(__doc__, store=True)
    parser.add_argument("--target", required=True, help="the dataset to test on")
    parser.add_argument("--mix", required=True, nargs="+", help="those that the mixed rows add to it")
    parser.add_argument("--split", default="test")
    parser.add_argument("--models", type=Path, default=Path("paper-models"))
    parser.add_argument("--epochs", type=int, default=20, help="at most, for each stage of the git head")
    parser.add_argument("--end-to-end", action="store_true", help="also tune the image encoder, as Nguyen does")
    parser.add_argument("--glove", default="", help="a GloVe file for the BiLSTM; by default SBERT's word table")
    parser.add_argument("--stand-ins", action="store_true", help="where GIT's and Xception's weights can't be had")
    parser.add_argument("--git", default="microsoft/git-base-coco")
    parser.add_argument("--git-base", default="microsoft/git-base")
    parser.add_argument("--cnn", help="default: Xception, or with --stand-ins ResNet-18")
    args = parser.parse_args()

    if splits.role(args.split) != "test":
        parser.error("--split must be a test split: the validation memes choose the epoch")

    tuning: dict[str, object] = {"epochs": args.epochs, "end_to_end": args.end_to_end}
    if args.stand_ins:
        tuning["decoder"] = MINILM
        features = [f"tokens={SIGLIP2}+grid=4", "tags", "tags.clean+inpaint"]
    else:
        features = [f"tokens={args.git}", f"caption={args.git}", f"caption.clean={args.git}+inpaint"]
        features += [f"{name}={args.git_base}" for name in ("tokens.base", "caption.base")]
        features += [f"caption.base-clean={args.git_base}+inpaint"]
    cnn = args.cnn or ("timm/resnet18.a1_in1k" if args.stand_ins else "legacy_xception.tf_in1k")
    report = memesift.embed(store=args.store, features=["image", "sbert", f"segments={cnn}", *features])
    if report.problems:
        raise SystemExit("\n".join(map(str, report.problems)))

    print("| System | Checkpoints | AUROC | Accuracy | Published AUROC, accuracy | Published protocol |")
    for row in rows("" if args.stand_ins else ".base", tuning):
        folder = args.models / digest(
            repr((row, args.store.resolve(), args.target, args.mix, args.glove, features, cnn))
        )
        if not (folder / "model.json").exists():
            memesift.train(
                whole_images=True,
                store=args.store,
                out=folder,
                head=row.head,
                features=row.features,
                datasets=[args.target, *args.mix * row.mixed],
                then=args.target if row.staged else None,
                balance=row.balanced,
                settings={"glove": args.glove} if row.head == "bilstm" else row.settings,
            )
        model = Model.load(folder)
        found = memesift.evaluate(store=args.store, model=folder, split=args.split, datasets=args.target)
        used = [f"{name}: {i.encoder} of {i.checkpoint}" for name, i in model.features.items() if name != "words"]
        used += [f"{key}: {model.head.settings[key]}" for key in ("decoder", "glove") if model.head.settings.get(key)]
        ours = [
            "{:.3f} ({:.3f} to {:.3f})".format(getattr(found, name), *found.intervals[name])
            for name in ("auroc", "accuracy")
        ]
        print("", row.title, "; ".join(used), *ours, row.published, row.protocol, "", sep=" | ", flush=True)
    print(f"Ours: the {found.split} split of {args.target}, {found.n} memes, stopping early on validation memes.")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("memesift").setLevel(logging.INFO)
    main()
