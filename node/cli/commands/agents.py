"""`meshpost agents`: list the mesh's agents, and manage this node's."""

import click

from meshpost.text import counted, flattened
from node.cli.command import Invocation, command, listing
from node.cli.terminal.messages import since
from node.cli.terminal.output import note
from node.cli.terminal.tables import Column, field

_name = click.argument("name")


@listing("meshpost agents", "meshpost agents add pm --role lead", "meshpost agents stop worker")
def agents(cli: Invocation) -> None:
    """List the agents of the whole mesh, or manage this node's."""
    columns = (
        Column("Address", field("address"), "bold"),
        Column("Role", field("role")),
        Column("Status", field("status"), state=True),
        Column("Since", since, "dim"),
        Column("Runner", field("runner")),
        Column("Note", lambda agent: flattened(agent["why"]), prose=True),
    )
    empty = "No agents yet. Put one in node.yaml, or run `meshpost agents add NAME`."
    with cli.client() as client:
        cli.show(client.pages("agents"), columns, empty)


@command("meshpost agents add pm --role lead", under=agents)
@_name
@click.option("--role", metavar="ROLE", help="What it does; any:ROLE reaches it.")
def add(cli: Invocation, name: str, role: str | None) -> None:
    """Register an attached agent, which fetches its own mail."""
    agent = cli.call("agents.add", name=name, role=role)
    local = agent["address"].partition("@")[0]
    cli.report(agent, f"Added {agent['address']}. It takes mail with `meshpost recv --as {local}`.")


@command("meshpost agents set pm busy", name="set", under=agents)
@_name
@click.argument("status", type=click.Choice(["busy", "idle"], case_sensitive=False))
def set_status(cli: Invocation, name: str, status: str) -> None:
    """Mark an attached agent busy or idle. Busy lapses unless renewed."""
    _change(cli, "agents.set", name=name, status=status)


@command("meshpost agents stop worker", under=agents)
@_name
def stop(cli: Invocation, name: str) -> None:
    """Stop waking an agent. Its mail waits for it."""
    _change(cli, "agents.stop", name=name)


@command("meshpost agents start worker", under=agents)
@_name
def start(cli: Invocation, name: str) -> None:
    """Let a stopped agent be woken again."""
    _change(cli, "agents.start", name=name)


@command("meshpost agents retry worker", under=agents)
@_name
def retry(cli: Invocation, name: str) -> None:
    """Try a failed agent again now."""
    _change(cli, "agents.retry", name=name)


@command("meshpost agents forget worker", under=agents)
@_name
def forget(cli: Invocation, name: str) -> None:
    """Have a model or client agent start a new conversation."""
    result = cli.call("agents.forget", name=name)
    cli.report(result, f"{result['address']} starts afresh at its next activation.")


@command("meshpost agents remove pm", under=agents)
@_name
def remove(cli: Invocation, name: str) -> None:
    """Remove an agent. Its unread mail bounces."""
    result = cli.call("agents.remove", name=name)
    bounced = f" {counted(result['bounced'], 'message')} bounced." if result["bounced"] else ""
    cli.report(result, f"Removed {result['address']}.{bounced}")
    if result["inFile"] and not cli.json:
        note("Take it out of its file too, or it comes back when that is next loaded.")


def _change(cli: Invocation, op: str, **args: str) -> None:
    agent = cli.call(op, **args)
    cli.report(agent, f"{agent['address']} is {agent['status']}.")
