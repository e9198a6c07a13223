"""How far a long command has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from memesift.cli.terminal import err, say

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress_bar(label: str, unit: str = "memes") -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal. In a log, a line now and then."""
    from rich import progress  # the quick commands do without
    from rich.text import Text

    class Rate(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            return Text(f"{task.speed:.1f} {unit}/s" if task.speed else "")

    columns = (label, progress.BarColumn(), progress.MofNCompleteColumn(), Rate(), progress.TimeRemainingColumn())
    bar = progress.Progress(
        *columns,
        console=err,
        transient=True,
        disable=not err.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
        speed_estimate_period=120,
    )
    task = bar.add_task(label, total=None)
    last = monotonic()

    def update(done: int, total: int) -> None:
        nonlocal last
        bar.update(task, completed=done, total=total or None)
        state = bar.tasks[0]
        if not state.speed:  # batches may end together, so a rate needs some time after the first
            last = monotonic()
        elif bar.disable and monotonic() - last > _SECONDS_BETWEEN_LINES:
            last = monotonic()
            minutes = (state.time_remaining or 0) / 60
            rest = f", {minutes:.1f} min left" if total else ""
            say(f"{label} {done}/{total or '?'}, {state.speed:.1f} {unit}/s{rest}")

    with bar:
        yield update
