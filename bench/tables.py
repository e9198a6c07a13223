"""Fill the marked blocks of docs/evidence.md from the files in bench/results.

A block whose command has no result file stays as it is.
"""

import argparse
import re
from pathlib import Path

from bench.report import RESULTS, ROOT, Result


def filled(page: str, results: Path) -> str:
    """Return the page with each result in its command's block."""
    for file in sorted(results.glob("*.json")):
        result = Result.load(file)
        if result.tiny and results == RESULTS:
            raise SystemExit(f"{file.name} is from a run with --tiny, whose figures mean nothing. Delete it.")
        start = f"<!-- bench.{file.stem} -->\n"
        block = re.search(f"{re.escape(start)}(.*?)<!-- end -->", page, re.DOTALL)
        if block is None:
            raise SystemExit(f"The page has no block for {file.name}. Add {start.strip()} and <!-- end --> to it.")
        page = f"{page[: block.start(1)]}{result.to_markdown()}\n\n{page[block.end(1) :]}"
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if the page is stale")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "evidence.md")
    args = parser.parse_args()
    page = args.page.read_text("utf-8")
    current = filled(page, args.results)
    if not args.check:
        args.page.write_text(current, "utf-8")
    elif current != page:
        raise SystemExit(f"{args.page.name} is stale. Run python -m bench.tables")


if __name__ == "__main__":
    main()
