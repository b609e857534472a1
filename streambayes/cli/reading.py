"""What the commands that read logs show while they do."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streambayes.cli.common import say

_SHOWN_PROBLEMS = 100


class ProblemReport:
    """Prints bad lines, up to a number that a person might read."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, problem: object) -> None:
        self._count += 1
        if self._count <= _SHOWN_PROBLEMS:
            say(problem)
        elif self._count == _SHOWN_PROBLEMS + 1:
            say("further problems are counted and not shown")


@contextmanager
def progress_bar(streams_to_stdout: bool) -> Iterator[Callable[[int, int | None], None] | None]:
    """A bar on a terminal, unless records are scrolling past on the same one."""
    if not sys.stderr.isatty() or (streams_to_stdout and sys.stdout.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("reading", total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
