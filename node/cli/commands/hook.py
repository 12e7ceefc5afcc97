"""`meshpost hook`: its help and its unusual spellings. `node.cli.main` runs the usual ones."""

import click

from node.agents.hooks.answering import run
from node.agents.hooks.dialects import DIALECTS
from node.cli.client_settings import auto_option, within_option
from node.cli.command import Invocation, command


@command("""echo '{"hook_event_name": "PostToolUse"}' | meshpost hook claude --as pm""")
@click.argument("client", type=click.Choice(list(DIALECTS), case_sensitive=False))
@click.option("--tmux", is_flag=True, help="Let the node type a doorbell line into this pane.")
@click.option("--wait", is_flag=True, help="Wait until the idle agent has mail, then exit 2.")
@auto_option
@within_option
@click.option("--role", metavar="ROLE", help="With --auto, the role of each new agent.")
def hook(
    cli: Invocation,
    client: str,
    tmux: bool,
    wait: bool,
    auto: bool,
    within: tuple[str, ...],
    role: str | None,
) -> None:
    """Answer one hook event from stdin. `connect` sets this up.

    It says nothing of its failures, unless MESHPOST_HOOK_DEBUG is set."""
    run(client, cli.agent, cli.named_home, tmux, wait, auto, role, within)
