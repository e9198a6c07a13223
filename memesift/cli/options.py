"""Declare the options that several commands share, and parse those of the form NAME=VALUE."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from memesift._core.errors import InputError

Store = Annotated[Path, Option("--store", metavar="DIR", help="The store's folder.")]
Model = Annotated[Path, Option("--model", metavar="MODEL", help="A folder that `train` wrote.")]
ModelOrBuiltIn = Annotated[
    Path | None,
    Option(
        "--model", metavar="MODEL", help="A folder that `train` wrote, or multilingual. By default, the built-in one."
    ),
]
SwappedPolicy = Annotated[
    Path | None, Option("--policy", metavar="FILE", help="What the built-in model flags, in place of hate.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Device = Annotated[str, Option(metavar="D", help="auto, cpu, mps, cuda or cuda:N.")]
Fast = Annotated[bool, Option("--fast", help="Encode and read images by the quick, slightly lossy CPU path.")]
TrustText = Annotated[
    bool, Option("--trust-text", help="Let a given text take the place of OCR. Only for texts that you transcribed.")
]
WholeImages = Annotated[
    bool, Option("--whole-images", help="Look at whole first frames alone: no other frames, panels or windows of text.")
]
_JUDGE = Option("--judge", metavar="URL|CHECKPOINT", help="A model server, or an NLI or vision-language checkpoint.")
Judge = Annotated[str | None, _JUDGE]
Teacher = Annotated[str, _JUDGE]
JudgeModel = Annotated[str | None, Option(metavar="NAME", help="Which model, if the server has several.")]
JudgePolicy = Annotated[Path | None, Option(metavar="FILE", help="A policy in prose, for the server.")]
JudgePrompt = Annotated[Path | None, Option(metavar="FILE", help="The server's whole prompt, such as a guard model's.")]
JudgeShare = Annotated[str | None, Option(metavar="SHARE", help="The share of memes that it sees. By default 10%.")]
Engine = Annotated[str, Option(metavar="local|ray", help="Where the encoders run.")]
Images = Annotated[Path | None, Option(metavar="DIR", help="The folder of a label file's images.")]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Name the id, image, text, post, label or split column, or the rows in a JSON object.",
    ),
]
Encoding = Annotated[
    str, Option(metavar="NAME", help="That of text files which are not UTF-8, such as cp1252 for Excel's CSV.")
]
AllowEmpty = Annotated[bool, Option("--allow-empty", help="Exit with 0 where the sources hold no memes.")]
Ocr = Annotated[
    str | None,
    Option(metavar="LANGUAGES|DIR", help="Also read these, such as ru,ar. Or a folder of OCR models."),
]
DatasetOfId = Annotated[
    str | None, Option("--dataset", metavar="NAME", help="Where several datasets have an id: which.")
]
NewDataset = Annotated[str | None, Option("--dataset", metavar="NAME", help="By default, named after its folder.")]
Query = Annotated[str | None, Argument(metavar="[IMAGE|ID]", help="An image file, or a stored meme's id.")]
Text = Annotated[str | None, Option("--text", help="The meme's text, in place of the stored one or OCR's.")]
Datasets = Annotated[list[str] | None, Option("--dataset", metavar="NAME", help="Only this dataset. Repeatable.")]
Features = Annotated[str, Option("--features", metavar="A,B", help="By default, all that the memes have.")]
Then = Annotated[str | None, Option("--then", metavar="NAME", help="After all datasets, train on this one alone.")]
Group = Annotated[str | None, Option("--group", metavar="COLUMN", help="Keep each of its values in one fold.")]
Balance = Annotated[bool, Option("--balance", help="Undersample every class to the size of the rarest.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="OPTION=VALUE", help="An option of a head. Repeatable.")]
Target = Annotated[
    list[str] | None,
    Option("--target", metavar="COLUMN", help="Predict this column, or several yes-or-no ones, in place of the label."),
]
Predictions = Annotated[
    Path | None, Option(metavar="FILE", help="Also write each meme's prediction, as .csv, .jsonl or .parquet.")
]
Positive = Annotated[list[str] | None, Option("--positive", metavar="VALUE", help="A label value to flag. Repeatable.")]
Policy = Annotated[
    Path | None, Option("--policy", metavar="FILE", help="What to flag, in plain words. By default, hate.")
]


def parse_pairs(flag: str, pairs: list[str] | None) -> dict[str, str]:
    """Parse `["a=b"]` into `{"a": "b"}`, and refuse a name with two values. Errors name `flag`."""
    parsed = {}
    for name, values in parse_grouped_pairs(flag, pairs).items():
        if len(values) > 1:
            raise InputError(f"{flag} {name}: was given as {' and '.join(values)}, and takes one value")
        parsed[name] = values[0]
    return parsed


def parse_grouped_pairs(flag: str, pairs: list[str] | None) -> dict[str, list[str]]:
    """Parse `["a=b", "a=c"]` into `{"a": ["b", "c"]}`. A repeated pair counts once, and errors name `flag`."""
    grouped: dict[str, list[str]] = {}
    for pair in pairs or ():
        name, _, value = pair.partition("=")
        if not name or not value:
            raise InputError(f"{flag} {pair if value else name}: expected NAME=VALUE")
        values = grouped.setdefault(name.strip(), [])
        if value not in values:
            values.append(value)
    return grouped
