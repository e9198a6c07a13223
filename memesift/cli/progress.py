"""Show how far a long command has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from memesift.cli.terminal import err, say

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress_bar(label: str, unit: str = "memes") -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that takes the counts `done` and `total`, where a total of 0 means that it is unknown.

    On a terminal it draws a bar. Where standard error is a log, it writes a line every 30 seconds.
    """
    from rich import progress  # the quick commands do without
    from rich.text import Text

    class Rate(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            """Return the task's speed as text, which is empty until the speed is known."""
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
    last_line_at = monotonic()

    def update(done: int, total: int) -> None:
        """Move the bar, or write a line to the log if one is due."""
        nonlocal last_line_at
        bar.update(task, completed=done, total=total or None)
        state = bar.tasks[0]
        if not state.speed:  # batches may end together, so a rate needs some time after the first
            last_line_at = monotonic()
        elif bar.disable and monotonic() - last_line_at > _SECONDS_BETWEEN_LINES:
            last_line_at = monotonic()
            minutes = (state.time_remaining or 0) / 60
            time_left = f", {minutes:.1f} min left" if total else ""
            say(f"{label} {done}/{total or '?'}, {state.speed:.1f} {unit}/s{time_left}")

    with bar:
        yield update
