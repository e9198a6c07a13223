"""The papers' caption systems with a real captioner's sentences, beside the top tags, on HarMeme's training memes.

    python -m bench.real_captions --work FOLDER [--memes 200] [--captioner CHECKPOINT]

Five folds with near-duplicates in one fold, and one seed. The other parts are the stand-ins of `bench.papers`.
"""

from pathlib import Path

import memesift
from bench import common
from bench.embed_speed import harmeme
from bench.papers import MINILM, SIGLIP2


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--memes", type=int, default=200)
    parser.add_argument("--captioner", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    args = parser.parse_args()
    rows = harmeme(args.data, args.memes)
    source, store = common.write_rows(args.work / "captioned.jsonl", rows), args.work / "store"
    features = ["image", "sbert", "tags", f"tokens={SIGLIP2}+grid=4", f"caption.real={args.captioner}"]
    print(common.stages(memesift.embed(source, store=store, dataset="captioned", features=features, strict=True)))
    for head, parts, settings in (("git", "tokens,words", {"decoder": MINILM, "epochs": 2}), ("bilstm", "words", {})):
        sets = [f"{parts},caption", f"{parts},caption.real"]  # without a feature of that name, `caption` is the tags
        found = memesift.compare(
            whole_images=True, store=store, datasets="captioned", heads=head, features=sets, settings=settings, seeds=1
        )
        print(found.to_pandas().filter(regex="^(head|auroc|difference)").to_string(), flush=True)


if __name__ == "__main__":
    main()
