"""Listings: a table for people, and plain columns for pipes."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from meshpost.text import flattened
from meshpost.units import show_size
from node.cli.terminal.messages import files_in_brief, relative
from node.cli.terminal.output import (
    colour_of,
    escape,
    is_terminal,
    note,
    say,
    short,
    write,
)

# rich lays out a whole table before it prints any of it, at about a millisecond a row.
RICH_ROWS = 200
PREVIEW = 60  # Characters of a body.

Item = Mapping[str, Any]


class Column(NamedTuple):
    title: str
    value: Callable[[Item], object]
    style: str = ""
    prose: bool = False  # It wraps when the terminal is narrow; ids and names stay whole.
    state: bool = False  # It is coloured by what it says.


def field(name: str) -> Callable[[Item], object]:
    return lambda item: item.get(name)


def preview(text: str) -> str:
    start = flattened(text[: 10 * PREVIEW])
    cut = len(start) > PREVIEW or len(text) > 10 * PREVIEW
    return start[: PREVIEW - 1] + "…" if cut else start


def details(detail: Item) -> str:
    """An event's detail, on one line."""
    if {"job", "name"} <= detail.keys():  # Its outcome comes early, since `top` cuts the line.
        words = (short(detail["job"]), detail.get("outcome"), f"({detail['name']})")
        return flattened(" ".join(filter(None, (*words, detail.get("reason")))))
    return ", ".join(
        flattened(str(value)) if name == "reason" else f"{name}: {value}"
        for name, value in detail.items()
        if value is not None
    )


def event_details(event: Item) -> str:
    if event["event"].rpartition(".")[2] == "offered":
        return f"asked whether its files, {show_size(event['detail']['bytes'])}, are wanted"
    return details(event["detail"])


def _body(message: Item) -> str:
    kind = message.get("kind", "message")
    return ("" if kind == "message" else f"({kind}) ") + contents(message)


def contents(message: Item) -> str:
    return (files_in_brief(message) + preview(message["body"])).rstrip()


ID = Column("Id", lambda message: short(message["id"]), "cyan")
FROM = Column("From", field("from"), "bold")
TO = Column("To", field("to"))
PRIORITY = Column("Pri", field("priority"), state=True)
SENT = Column("Sent", lambda message: relative(message["createdAt"]), "dim")
BODY = Column("Body", _body, prose=True)


def write_table(items: Iterable[Item], columns: Sequence[Column], empty: str, hint: str) -> None:
    rows = ([_cell(column.value(item)) for column in columns] for item in items)
    first = list(islice(rows, RICH_ROWS + 1))
    if not first:
        say(empty)
        return
    if len(first) <= RICH_ROWS and is_terminal(sys.stdout):
        _draw(columns, first)
    else:
        titles = [column.title.upper() for column in columns]
        widths = [max(map(len, cells)) for cells in zip(titles, *first, strict=True)]
        for row in chain([titles], first, rows):
            write("  ".join(map(str.ljust, row, widths)).rstrip() + "\n")
    if hint:
        note(hint)


def _cell(value: object) -> str:
    return "" if value is None else escape(str(value))


def _draw(columns: Sequence[Column], rows: list[list[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    used = [(at, column) for at, column in enumerate(columns) if any(row[at] for row in rows)]
    for _, column in used:
        table.add_column(
            column.title, style=column.style, no_wrap=not column.prose, overflow="fold"
        )
    for row in rows:
        # A Text is never read as markup, which a str would be.
        table.add_row(
            *(Text(row[at], (column.state and colour_of(row[at])) or "") for at, column in used)
        )
    console = Console()
    with console.capture() as drawn:
        console.print(table)
    write(drawn.get())
