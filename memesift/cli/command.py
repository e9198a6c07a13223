"""A command that takes no flag's value in silence."""

from typing import Any

import typer
from typer.core import TyperCommand

from memesift._core.errors import InputError


class StrictCommand(TyperCommand):
    """Of a flag that takes one value and comes twice, the parser would keep the last and drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        single = {name: one for one in self.params for name in one.opts if _takes_one_value(one)}
        takes_value = {name for one in self.params for name in one.opts if not getattr(one, "is_flag", True)}
        rest = iter(args)
        seen = dict[str, str]()
        for word in rest:
            if word == "--":
                break
            flag, equals, value = word.partition("=")
            value = next(rest, "") if flag in takes_value and not equals else value
            if flag in single and (first := seen.setdefault(str(single[flag].name), value)) != value:
                raise InputError(f"{flag}: was given as {first} and {value}, and takes one value")
        return super().parse_args(ctx, args)


def _takes_one_value(parameter: Any) -> bool:
    return not (getattr(parameter, "is_flag", True) or parameter.multiple)


def make_strict(app: typer.Typer) -> None:
    for command in app.registered_commands:
        command.cls = StrictCommand
    for group in app.registered_groups:
        if group.typer_instance:
            make_strict(group.typer_instance)
