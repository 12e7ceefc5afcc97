"""`meshpost notices`: list and test the operator's notices."""

from meshpost.errors import MeshpostError
from meshpost.text import counted
from node.cli.command import Invocation, command, listing
from node.cli.terminal.messages import relative
from node.cli.terminal.tables import Column, field
from node.cli.terminal.waiting import slow

LONGEST_TRY = 300  # Seconds: the highest `timeout` that a notice may have.

_NONE = "The node has no notices. Add `notices:` to node.yaml, then run `meshpost reload`."
_HEADING = (
    Column("No", field("number")),
    Column("Kind", field("kind")),
    Column("Target", field("target"), "bold"),
)


@listing("meshpost notices", "meshpost notices test")
def notices(cli: Invocation) -> None:
    """List the commands and webhooks that tell you when to look."""
    columns = (
        *_HEADING,
        Column("On", lambda notice: ", ".join(notice["on"]), prose=True),
        Column("Last told", lambda notice: relative(notice["lastTold"]), "dim"),
        Column("Note", field("error"), prose=True),
    )
    cli.show(cli.call("notices"), columns, _NONE)


@command("meshpost notices test", under=notices)
def test(cli: Invocation) -> None:
    """Have the node send a sample through each notice."""
    with slow("Waiting for the notices to answer."):
        results = cli.call("notices.test", wait=LONGEST_TRY)
    if not results:
        raise MeshpostError(_NONE)
    columns = (
        *_HEADING,
        Column("Result", lambda result: "failed" if result["error"] else "done", state=True),
        Column("Note", field("error"), prose=True),
    )
    cli.show(results, columns, _NONE)
    if failed := sum(1 for result in results if result["error"]):
        advice = "After a change to node.yaml, run `meshpost reload`."
        raise MeshpostError(f"{counted(failed, 'notice')} failed. {advice}")
