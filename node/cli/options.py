"""The options and arguments that several commands take."""

import click

from node.cli.values import duration, priority

ttl_option = click.option(
    "--ttl", type=duration, metavar="D", help="Give up on delivery after this long."
)
key_option = click.option(
    "--key", metavar="K", help="A repeat with the same key sends nothing new."
)
wait_option = click.option(
    "--wait", type=duration, metavar="D", help="Wait this long for it to arrive."
)
attach_option = click.option(
    "--attach", multiple=True, metavar="PATH", help="Send this file or folder too. Repeatable."
)
body_argument = click.argument("body", required=False)
zone_option = click.option(
    "--tz", metavar="ZONE", help="Such as Europe/Berlin. Default: $TZ, else the node's zone."
)
priority_option = click.option(
    "-p", "--priority", type=priority, metavar="P0..P3", help="P0 is most urgent. Default: P3."
)
agent_option = click.option("--agent", "whose", metavar="A", help="Only this agent's.")
since_option = click.option(
    "--since", type=duration, default="1d", metavar="D", help="How far back. Default: 1d."
)
here_option = click.option("--here", is_flag=True, help="Only this node.")
