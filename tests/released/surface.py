"""List the public surface, one fact a line: `python -m tests.released.surface > tests/released/surface-N.txt`.

Run it once for each release. A list that is committed is never made again.
"""

import dataclasses
import inspect
import sys
import typing
from types import SimpleNamespace

import typer
from fastapi import FastAPI

import memesift
from memesift.cli.app import app
from memesift.moderation.service.queue_routes import queue_routes
from memesift.moderation.service.routes import api

MEMBERS = ("html", "to_pandas", "groups", "image", "image_hash", "image_similarity", "operating_points")


def call(name, function):
    """Its arguments, with their places and defaults, and the fields of what it returns."""
    yield f"name {name}"
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        yield f"argument {name}({one.name})"
        if one.kind is one.POSITIONAL_OR_KEYWORD:
            yield f"argument {name}({one.name}) at {place}"
        if one.default is not one.empty:
            yield f"argument {name}({one.name}={one.default!r})"
        else:
            yield f"required {name}({one.name})"
    yield from record(f"{name}()", typing.get_type_hints(function).get("return"))


def record(path, kind, outer=()):
    """By the way to each field, since the records' classes are private and may be renamed."""
    for part in typing.get_args(kind):
        yield from record(path, part, outer)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and outer.count(kind) < 2:
        hints = typing.get_type_hints(kind, vars(sys.modules[kind.__module__]))
        for field in (one for one in dataclasses.fields(kind) if not one.name.startswith("_")):
            yield f"field {path}.{field.name}"
            yield from record(f"{path}.{field.name}", hints[field.name], (*outer, kind))
        yield from (f"name {path}.{member}" for member in MEMBERS if declares(kind, member))


def declares(cls, member):
    return hasattr(cls, member) or member in cls.__annotations__


def library():
    for name in memesift.__all__:
        yield f"name {name}"
        public = getattr(memesift, name)
        if not isinstance(public, type):
            yield from call(name, public)
        elif issubclass(public, Exception):
            yield from (f"error {name} is {base.__name__}" for base in public.__mro__[1:-1])
        elif hasattr(public, "_PUBLIC"):  # a base class
            yield from (f"name {name}.{member}" for member in public._PUBLIC.split() if declares(public, member))
        else:
            for method, function in inspect.getmembers(public, inspect.isfunction):
                if not method.startswith("_") or method in ("__init__", "__enter__", "__exit__"):
                    yield from call(f"{name}.{method}", function)


def commands(path, command):
    yield f"command {path}"
    positional = [one for one in command.params if one.param_type_name == "argument"]
    for one in command.params:
        names = [f"argument {positional.index(one)}"] if one in positional else one.opts + one.secondary_opts
        yield from (f"flag {path} {name}" for name in names)
        if one.required:
            yield f"required {path} {names[0]}"
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(f"{path} {name}", below)


def properties(path, schema, known):
    if "$ref" in schema:
        schema = known[schema["$ref"].rpartition("/")[2]]
    for part in (*schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        yield from properties(path, part, known)
    for name, part in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from properties(f"{path}.{name}", part, known)


def routes():
    service = FastAPI()
    service.include_router(api(SimpleNamespace(scoring=None)))
    service.include_router(queue_routes(None, None))
    schema = service.openapi()
    for address, methods in schema["paths"].items():
        for method, route in methods.items():
            yield (name := f"route {method.upper()} {address}")
            for side, body in (("takes", route.get("requestBody", {})), ("gives", route["responses"]["200"])):
                for content in body.get("content", {}).values():
                    yield from properties(f"{name} {side} ", content["schema"], schema["components"]["schemas"])


def surface():
    return {*library(), *commands("memesift", typer.main.get_command(app)), *routes()}


if __name__ == "__main__":
    sys.stdout.writelines(f"{fact}\n" for fact in sorted(surface()))
