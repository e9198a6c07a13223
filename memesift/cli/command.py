"""Refuse a flag that takes one value and is given two different ones."""

from typing import Any

import typer
from typer.core import TyperCommand

from memesift._core.errors import InputError


class StrictCommand(TyperCommand):
    """This command refuses conflicting values of a flag, where the parser would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._refuse_conflicting_values(args)
        return super().parse_args(ctx, args)

    def _refuse_conflicting_values(self, args: list[str]) -> None:
        """Raise `InputError` if an option that is not repeatable is given two different values."""
        options: dict[str, Any] = {}  # those that take a value, by each of their flags
        for parameter in self.params:
            if not getattr(parameter, "is_flag", True):  # a positional argument has no such attribute
                options |= dict.fromkeys(parameter.opts, parameter)

        first_values: dict[str, str] = {}
        words = iter(args)
        for word in words:
            if word == "--":
                break
            flag, equals, value = word.partition("=")
            option = options.get(flag)
            if option is None:
                continue
            if not equals:
                value = next(words, "")
            first = first_values.setdefault(option.name, value)
            if first != value and not option.multiple:
                raise InputError(f"{flag}: was given as {first} and {value}, and takes one value")


def make_strict(app: typer.Typer) -> None:
    """Make every command of the app and of its groups a `StrictCommand`."""
    for command in app.registered_commands:
        command.cls = StrictCommand
    for group in app.registered_groups:
        if group.typer_instance:
            make_strict(group.typer_instance)
