"""`meshpost search`: find mail by its words."""

from itertools import islice

import click

from meshpost.errors import BadInput
from node.cli.command import Invocation, command
from node.cli.terminal.output import note
from node.cli.terminal.tables import FROM, ID, SENT, TO, Column, field
from node.cli.terminal.waiting import slow


@command(
    "meshpost search flaky migration",
    "meshpost search '\"disk full\"' deplo* --max 100 --json",
    text=True,
)
@click.argument("words", nargs=-1, required=True)
@click.option(
    "--max",
    "most",
    type=click.IntRange(1, 2**31),
    default=20,
    metavar="N",
    help="At most this many. Default: 20.",
)
def search(cli: Invocation, words: tuple[str, ...], most: int) -> None:
    """Find the mail whose body has all these words, newest first.

    Letter case and accents do not count. Double quotes make a phrase, and a star at the end of a
    word matches any ending. The operator searches all mail, and an agent its own.
    """
    if not (query := " ".join(words)).strip():
        raise BadInput("There is nothing to search for. Give a word or two.")
    with cli.client() as client, slow("Indexing recent mail."):
        found = list(islice(client.pages("search", query=query), most + 1))
    columns = (
        ID,
        FROM,
        TO,
        Column("State", field("state"), state=True),
        SENT,
        Column("Match", field("snippet"), prose=True),
    )
    cli.show(found[:most], columns, "No mail has all those words.")
    if len(found) > most and not cli.json:
        note(f"These are the newest {most:,}. Add a word, or raise --max.")
