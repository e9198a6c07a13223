"""Embed HarMeme, MultiOFF and Multi3Hate (English, US labels) into the store that the accuracy benchmarks read.

python -m bench.prepare --store STORE
"""

import memesift
from bench import common


def main() -> None:
    args = common.parser(__doc__, store=True).parse_args()
    multi3hate = [args.data / "multi3hate" / name for name in ("captions/en.csv", "final_annotations.csv")]
    for files, columns in (
        (sorted(args.data.glob("harmeme/annotations/*.jsonl")), {}),
        (sorted(args.data.glob("multioff/Split Dataset/*.csv")), {}),
        (multi3hate, {"label": "US"}),
    ):
        report = memesift.embed(files, store=args.store, columns=columns, features="image,text,sbert,stance,ocr")
        print(f"{report.imported} rows imported, {report.rejected} rejected, {report.encoded} inputs encoded")


if __name__ == "__main__":
    main()
