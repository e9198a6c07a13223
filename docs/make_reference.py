"""Write docs/reference/ from the code: `python -m docs.make_reference`. A test fails while it is out of date."""

import ast
import dataclasses
import inspect
import re
import sys
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import memesift
from memesift.cli.app import app
from memesift.embedder.registry import ENCODERS
from memesift.heads.registry import named_heads
from memesift.store import schema

FOLDER = Path(__file__).with_name("reference")
_NOTICE = "Generated from the code by `python -m docs.make_reference`."


def _code(source: str, language: str = "py") -> str:
    return f"```{language}\n{source.strip()}\n```"


def _doc(thing: Any) -> str:
    """Its own docstring, and none that is inherited or that `dataclass` made up."""
    text = vars(thing).get("__doc__") if isinstance(thing, type) else thing.__doc__
    return "" if not text or text.startswith(f"{getattr(thing, '__name__', '')}(") else inspect.cleandoc(text)


def _parsed(thing: Any) -> tuple[Any, list[str]]:
    source = textwrap.dedent(inspect.getsource(thing))
    return ast.parse(source).body[0], source.splitlines()


def _function(function: Any) -> Iterator[str]:
    node, lines = _parsed(function)
    kinds = [f"@{name}" for name in map(ast.unparse, node.decorator_list) if name != "checked"]
    yield _code("\n".join(kinds + lines[node.lineno - 1 : node.body[0].lineno - 1]).strip().removesuffix(":"))
    yield _doc(function)


def _attributes(cls: type, names: set[str]) -> str:
    """As the source declares them, with their comments."""
    found = {}
    for base in reversed([base for base in cls.__mro__ if base.__module__.startswith("memesift")]):
        node, lines = _parsed(base)
        for one in node.body:
            if isinstance(one, ast.AnnAssign) and one.target.id in names:
                start = one.lineno - 1
                while lines[start - 1].lstrip().startswith("#"):
                    start -= 1
                found[one.target.id] = textwrap.dedent("\n".join(lines[start : one.end_lineno]))
    return _code("\n".join(found.values())) if found else ""


def _collect_records(kind: Any, records: dict[str, type]) -> None:
    for part in typing.get_args(kind):
        _collect_records(part, records)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and records.get(kind.__name__) is None:
        records[kind.__name__] = kind
        for name, hint in typing.get_type_hints(kind, vars(sys.modules[kind.__module__])).items():
            _collect_records(None if name.startswith("_") else hint, records)


def _methods(cls: type) -> list[Any]:
    names = getattr(cls, "_PUBLIC", "").split() or [one for one in dir(cls) if one[0] != "_" or one == "__init__"]
    members = (getattr(cls, name, None) for name in names)
    return [one for one in (getattr(member, "fget", member) for member in members) if inspect.isfunction(one)]


def python() -> Iterator[str]:
    yield f"# Python\n\n{_NOTICE} A function takes its command's flags as keywords."
    records: dict[str, type] = {}
    for name in sorted(memesift.__all__, key=lambda name: name[0].isupper()):
        public = getattr(memesift, name)
        if dataclasses.is_dataclass(public):
            continue
        yield f"## {name}"
        if isinstance(public, type):
            yield from (_doc(public), _attributes(public, set(getattr(public, "_PUBLIC", "").split())))
        for function in _methods(public) if isinstance(public, type) else [public]:
            yield from _function(function)
            if not hasattr(public, "_PUBLIC"):
                _collect_records(typing.get_type_hints(function).get("return"), records)
    yield "# Records"
    yield "Their fields are public, and are those of `--json`. Their classes' names are not, except for `Result`."
    for name, record in sorted(records.items()):
        fields = {field.name for field in dataclasses.fields(record) if not field.name.startswith("_")}
        yield from (f"## {name}", _doc(record), _attributes(record, fields))
        for member in ("groups", "html", "to_pandas"):
            if member not in fields and hasattr(record, member):
                yield f"`{member}`{'()' * callable(getattr(record, member))}: {_doc(getattr(record, member))}".strip(
                    ": "
                )


def _command(path: str, command: Any) -> Iterator[str]:
    yield from (f"## {path}", command.help or "", command.epilog or "")
    rows = []
    for one in command.params:
        is_argument, is_flag = one.param_type_name == "argument", getattr(one, "is_flag", False)
        names = "" if is_argument else ", ".join(one.opts + one.secondary_opts)
        usage = f"{names} {'' if is_flag else one.metavar or one.name.upper()}".strip().replace("|", "\\|")
        default = "required" if one.required else "" if is_flag or one.default in (None, "") else f"`{one.default}`"
        rows.append(f"| `{usage}` | {default} | {one.help or ''} |")
    yield "\n".join(["| | Default | |", "|---|---|---|", *rows]) if rows else ""
    for name, below in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", below)


def cli() -> Iterator[str]:
    yield f"# Command line\n\n{_NOTICE}"
    yield from _command("memesift", typer.main.get_command(app))


def _summary(cls: type) -> str:
    first = re.sub(r"^`\w+`: ", "", _doc(sys.modules[cls.__module__]))
    return first[0].upper() + first[1:]


def components() -> Iterator[str]:
    yield f"# Encoders and heads\n\n{_NOTICE}\n\n## Encoders"
    for name, cls in ENCODERS.built_in.items():
        if cls.traits.stored:
            facts = {
                "Reads": cls.reads,
                "Gives": cls.kind,
                "Default checkpoint": cls.checkpoint and f"`{cls.checkpoint}`",
                "Options": ", ".join(f"`+{one}`" for one in cls.traits.modifiers),
                "Fixed settings": ", ".join(f"`{key}={value}`" for key, value in cls.options.items()),
            }
            yield from (f"### `{name}`", _summary(cls), _doc(cls))
            yield "\n".join(f"- {title}: {fact}" for title, fact in facts.items() if fact)
    yield "## Heads"
    for name, cls in named_heads().items():
        if cls.__module__.startswith("memesift."):
            yield from (f"### `{name}`", _summary(cls), _doc(cls))
            settings = " ".join(f"`{key}={value}`" for key, value in cls().settings.items()) or "none"
            yield (
                f"- Takes: {', '.join(cls.takes)}\n- Settings: {settings}"
                + "\n- It takes `--then`" * cls.supports_stages
            )


def formats() -> Iterator[str]:
    yield f"# The catalog's schema\n\n{_NOTICE}"
    yield _code(";\n".join(step.strip() for step in (*schema.STEPS, schema.PLACES)), "sql")


def pages() -> dict[Path, str]:
    makers = python, cli, components, formats
    return {FOLDER / f"{make.__name__}.md": "\n\n".join(filter(None, make())) + "\n" for make in makers}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, "utf-8")
