"""`meshpost project`: add, start, stop and approve projects."""

from pathlib import Path

import click

from meshpost.errors import BadInput
from meshpost.text import counted
from node.cli.command import Group, Invocation, command
from node.cli.terminal.messages import relative
from node.cli.terminal.output import emit, note, say, write, write_lines
from node.cli.terminal.tables import Column, field, preview

_name = click.argument("name")

project = Group(
    "project",
    help="Add, start, stop and approve teams of agents.",
    epilog="meshpost project add release.yaml\nmeshpost project start release",
)


@command("meshpost project add release.yaml", under=project)
@click.argument("file", type=click.Path(path_type=Path))
def add(cli: Invocation, file: Path) -> None:
    """Add the project that FILE describes, or update it. Its state and its mail stay."""
    path = str(file if cli.on else file.expanduser().absolute())
    if not path.isprintable():
        raise BadInput("The file's path has characters that are not text. Rename it.")
    added = cli.call("project.add", file=path)
    name = added["name"]
    cli.report(added, f"{name} has {counted(added['agents'], 'agent')}, and is {added['state']}.")
    for error in added["toolpackErrors"]:
        note(error)
    if not cli.json and added["state"] == "initialized":
        note(f"Start it with `meshpost project start {name}`.")


@command("meshpost project start release", under=project)
@_name
def start(cli: Invocation, name: str) -> None:
    """Schedule a project's agents. The first start sends its task to its first agent."""
    _change(cli, "project.start", name)


@command("meshpost project stop release", under=project)
@_name
def stop(cli: Invocation, name: str) -> None:
    """End a project's activations. Their signals, and new mail, wait for the next start."""
    _change(cli, "project.stop", name)


@command("meshpost project approve release", under=project)
@_name
def approve(cli: Invocation, name: str) -> None:
    """Accept a submitted project as completed. To send it back instead, start it again."""
    _change(cli, "project.approve", name)


@command("meshpost project remove release", under=project)
@_name
def remove(cli: Invocation, name: str) -> None:
    """Remove a project and its agents. Their unread mail bounces."""
    result = cli.call("project.remove", name=name)
    bounced = f" {counted(result['bounced'], 'message')} bounced." if result["bounced"] else ""
    cli.report(result, f"Removed {result['name']}.{bounced}")


@command("meshpost project list", name="list", under=project)
def list_projects(cli: Invocation) -> None:
    """List this node's projects."""
    columns = (
        Column("Name", field("name"), "bold"),
        Column("State", field("state"), state=True),
        Column("Since", lambda each: relative(each["since"]), "dim"),
        Column("Agents", field("agents")),
        Column("Report", lambda each: preview(each["report"] or ""), prose=True),
    )
    projects = cli.call("project.list")
    waiting = [each["name"] for each in projects if each["state"] == "submitted"]
    hint = "".join(
        f"Read the report with `meshpost project show {name}`, then `project approve {name}`."
        for name in waiting[:1]
    )
    cli.show(projects, columns, "No projects.", hint)


@command("meshpost project show release", name="show", under=project)
@_name
def show_project(cli: Invocation, name: str) -> None:
    """Show a project's task, and the report that was last submitted."""
    shown = cli.call("project.show", name=name)
    if cli.json:
        emit(shown)
        return
    say(f"{shown['name']} is {shown['state']}, since {relative(shown['since'])}.")
    for title in ("task", "report"):
        if shown[title]:
            write(f"\n{title.capitalize()}\n")
            write_lines(shown[title], "│ ")


def _change(cli: Invocation, op: str, name: str) -> None:
    changed = cli.call(op, name=name)
    cli.report(changed, f"{changed['name']} is {changed['state']}.")
