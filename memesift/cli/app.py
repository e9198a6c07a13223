"""Put the commands together into one program, and turn its errors into exit codes."""

import gc
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from memesift._core.errors import InputError, MemesiftError
from memesift._core.spelling import spelled_as_flags
from memesift.cli import model_commands, moderation_commands, operation_commands, options, store_commands, terminal
from memesift.cli.command import make_strict
from memesift.cli.demo import run_demo
from memesift.cli.terminal import FAILED, WRONG_CALL

app = typer.Typer(
    help="Find hateful memes: embed a collection once, then train, score and search on a CPU.",
    epilog="Exit codes: 0 done; 1 failed; 2 wrong call or unusable input; 3 done, but some items failed; "
    "130 or 143 stopped.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_wanted: bool) -> None:
    """Print the version and end the program, if `--version` was given."""
    if is_wanted:
        from importlib.metadata import version

        terminal.show(f"memesift {version('memesift')}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None: ...


@app.command()
def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("memesift-demo"), device: options.Device = "auto"
) -> None:
    """Run the main job on generated, harmless memes."""
    run_demo(folder, device)


for group in (store_commands, model_commands, moderation_commands, operation_commands):
    app.add_typer(group.commands)
make_strict(app)


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its code."""
    terminal.set_up()
    gc.set_threshold(50_000)  # at Python's own, a sixth of the time to import torch and transformers is collecting
    # Unwind as for Ctrl-C, so that what is done is saved. Without a handler, process 1 would ignore it.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with spelled_as_flags():
            app(prog_name="memesift")
    except UnicodeEncodeError as error:
        terminal.say(f"error: {error.object[:200]}: this name or text is not valid UTF-8", "red")
        sys.exit(WRONG_CALL)
    except (MemesiftError, OSError) as error:
        terminal.say_error(error)
        sys.exit(WRONG_CALL if isinstance(error, InputError) else FAILED)
