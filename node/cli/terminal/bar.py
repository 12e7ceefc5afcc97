"""A transfer's progress bar, on stderr. Import it only to draw one, since rich is slow to load."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from meshpost.records import Json
from meshpost.units import KIB, MIB, show_duration, show_progress, show_size
from node.cli.terminal.output import escape

RATE_OVER = 10  # Seconds.


@contextmanager
def progress_bar(done: int, total: int) -> Iterator[Callable[[Json], None]]:
    """Yields the function to give each answer of `progress`. The bar leaves no trace."""
    words = Column(no_wrap=True, overflow="ellipsis", ratio=3)
    bar = Progress(
        BarColumn(None, table_column=Column(ratio=1)),
        TextColumn("{task.description}", markup=False, table_column=words),
        console=Console(stderr=True),
        auto_refresh=False,
        speed_estimate_period=RATE_OVER,
        transient=True,
        expand=True,
    )
    task = bar.add_task("", total=total or 1, completed=done)

    def show(sent: Json) -> None:
        bar.update(task, completed=sent["progress"]["done"])
        rate, left = bar.tasks[0].speed, bar.tasks[0].time_remaining
        facts = [show_progress(**sent["progress"])]
        if sent["moving"] and rate and left:
            rounded = round(rate / MIB, 1) * MIB if rate > MIB else rate // KIB * KIB or rate
            facts += [f"{show_size(round(rounded))}/s", f"{show_duration(left)} left"]
        else:
            facts.append(sent["waitingFor"])
        bar.update(task, description=escape(", ".join(facts)), refresh=True)

    with bar:
        yield show
