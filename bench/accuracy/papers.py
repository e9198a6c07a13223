"""Train and test the rows of Nguyen's Table I and Badour and Brown's two systems, beside their published figures.

    python -m bench.accuracy.papers --store STORE --stand-ins --epochs 2
    python -m bench.accuracy.papers --store STORE --target hateful_memes --mix mami --split test_seen --end-to-end

Datasets other than HarMeme, MultiOFF and Multi3Hate must be in the store already. Features that it lacks are added to
it. Every row is an ordinary `train` and `evaluate`. With --models, finished rows are kept and a broken run resumes.
"""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import memesift
from bench import command, datasets, intervals, stand_ins
from bench.report import Cell, Table
from memesift._core import splits
from memesift._core.records import digest

SIGLIP = "google/siglip2-base-patch16-224"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True, kw_only=True)
class System:
    title: str
    published: str | None  # its AUROC and accuracy on Hateful Memes
    head: str
    features: str
    settings: dict[str, object] = field(default_factory=dict)
    mixed: bool = False  # whether it also trains on the datasets of --mix
    staged: bool = False  # whether it then goes on with the target alone
    balanced: bool = False


def nguyen_systems(args: argparse.Namespace) -> list[System]:
    """Return Nguyen's rows. With stand-ins, one checkpoint serves for both GITs, so the COCO model has no row."""
    settings: dict[str, object] = {"epochs": args.epochs, "end_to_end": args.end_to_end}
    if args.stand_ins:
        settings["decoder"] = MINILM

    def row(title: str, published: str, features: str, **options: bool) -> System:
        return System(title=title, published=published, head="git", features=features, settings=settings, **options)

    best = "tokens,words,caption.clean"
    if args.stand_ins:
        single = [
            row("Nguyen: base", "0.5946, 0.581", "tokens,words"),
            row("+ caption", "0.6586, 0.595", "tokens,words,caption"),
            row("+ inpainted caption", "0.6675, 0.627", best),
        ]
    else:
        single = [
            row("Nguyen: base", "0.5946, 0.581", "tokens.base,words"),
            row("+ caption", "0.6586, 0.595", "tokens.base,words,caption.base"),
            row("+ inpainted caption", "0.6675, 0.627", "tokens.base,words,caption.base-clean"),
            row("the COCO checkpoint", "0.6956, 0.646", best),
        ]
    return [
        *single,
        row("mix", "0.7193, 0.658", best, mixed=True),
        row("mix, then the target", "0.7226, 0.671", best, mixed=True, staged=True),
        row("mix, balanced", "0.6804, 0.640", best, mixed=True, balanced=True),
    ]


def other_systems(args: argparse.Namespace) -> list[System]:
    """Return Badour and Brown's two systems, and memesift's default."""
    return [
        System(
            title="Badour and Brown: BiLSTM",
            published="0.648, 0.642",
            head="bilstm",
            features="caption,words",
            settings={"glove": args.glove},
        ),
        System(
            title="segments and SBERT",
            published="0.794, 0.750",
            head="mlp",
            features="segments,sbert",
            settings={"layers": 2},
        ),
        System(title="memesift's `auto`", published=None, head="auto", features="image,sbert,stance,words"),
    ]


def paper_features(args: argparse.Namespace) -> list[str]:
    if args.stand_ins:
        cnn = args.cnn or "timm/resnet18.a1_in1k"
        return [f"segments={cnn}", f"tokens={SIGLIP}+grid=4", "tags", "tags.clean+inpaint"]
    return [
        f"segments={args.cnn or 'legacy_xception.tf_in1k'}",
        f"tokens={args.git}",
        f"caption={args.git}",
        f"caption.clean={args.git}+inpaint",
        f"tokens.base={args.git_base}",
        f"caption.base={args.git_base}",
        f"caption.base-clean={args.git_base}+inpaint",
    ]


def embed_with_tiny_checkpoints(args: argparse.Namespace) -> None:
    """Fill the store with a few squares, and point `args` at real architectures with tiny random weights."""
    from memesift.heads.evaluation import duplicates
    from tests import fakes
    from tests.generated import random_checkpoints

    stand_ins.replace(duplicates, "NEAR_DUPLICATE", 2)  # to random weights, all images look alike
    args.git = args.git_base = random_checkpoints.git(args.work / "git", tiny=True)
    args.cnn = random_checkpoints.cnn(args.work / "cnn", "test_resnet")
    siglip = random_checkpoints.siglip(args.work / "siglip", tiny=True)
    sentences = random_checkpoints.stance(args.work / "sentences")
    features = [f"image={siglip}", f"sbert={sentences}", f"stance={sentences}"]
    sources = [fakes.collection(args.work / args.target, 12), fakes.collection(args.work / args.mix[0], 8)]
    for source in sources:
        memesift.embed(source, store=args.store, features=features, whole_images=True)


def trained_model(system: System, args: argparse.Namespace) -> Path:
    """Return the folder of this system's model, which is trained unless an earlier run has finished it."""
    recipe = (system, args.store.resolve(), args.target, args.mix, paper_features(args))
    folder = (args.models or args.work) / digest(repr(recipe))
    if not (folder / "model.json").exists():
        memesift.train(
            store=args.store,
            out=folder,
            head=system.head,
            features=system.features,
            datasets=[args.target, *args.mix] if system.mixed else args.target,
            then=args.target if system.staged else None,
            balance=system.balanced,
            settings=system.settings,
            whole_images=True,
        )
    return folder


def measure(args: argparse.Namespace) -> list[Table]:
    if splits.role(args.split) != "test":
        raise SystemExit("--split must be a test split: the validation memes choose the epoch")
    if args.tiny:
        embed_with_tiny_checkpoints(args)
    else:
        public = [name for name in (args.target, *args.mix) if name in datasets.LABELLED]
        datasets.embed_labelled(args.store, args.data, public)
    features = ["image", "sbert", "stance", *paper_features(args)]
    report = memesift.embed(store=args.store, features=features, whole_images=True)
    if report.problems:
        raise SystemExit("\n".join(str(problem) for problem in report.problems))
    rows: list[list[Cell]] = []
    for system in nguyen_systems(args) + other_systems(args):
        model = trained_model(system, args)
        test = memesift.evaluate(store=args.store, model=model, split=args.split, datasets=args.target)
        rows.append(
            [system.title, intervals.of_metrics(test), intervals.of_metrics(test, "accuracy"), system.published]
        )
    table = Table(
        split=f"The `{test.split}` split of {args.target} has {test.n} memes, which are taken as whole images.",
        seeds=[0],
        intervals="95% intervals, from a bootstrap over near-duplicates",
        columns=["System", "AUROC", "Accuracy", "Published AUROC, accuracy"],
        rows=rows,
    )
    return [table]


if __name__ == "__main__":
    parser = command.parser(__doc__, store=True)
    parser.add_argument("--target", default="harmeme", help="the dataset to test on")
    parser.add_argument("--mix", nargs="+", default=["multioff"], help="the datasets that the mixed rows add to it")
    parser.add_argument("--split", default="test")
    parser.add_argument("--models", type=Path, help="a folder that keeps the trained models")
    parser.add_argument("--epochs", type=int, default=20, help="at most, for each stage of the git head")
    parser.add_argument("--end-to-end", action="store_true", help="also tune the image encoder, as Nguyen does")
    parser.add_argument("--glove", default="", help="a GloVe file for the BiLSTM; by default SBERT's word table")
    parser.add_argument("--stand-ins", action="store_true", help="where GIT's and Xception's weights can't be had")
    parser.add_argument("--git", default="microsoft/git-base-coco")
    parser.add_argument("--git-base", default="microsoft/git-base")
    parser.add_argument("--cnn", help="default: Xception, or with --stand-ins ResNet-18")
    command.run(measure, parser, tiny={"target": "squares", "mix": ["more"], "epochs": 1})
