"""`meshpost mcp`: serve meshpost's tools to an agent's client."""

import signal
import sys

from node.cli.client_settings import auto_option, within_option
from node.cli.command import Invocation, command
from node.cli.terminal.output import note


@command("meshpost mcp --as pm")
@auto_option
@within_option
def mcp(cli: Invocation, auto: bool, within: tuple[str, ...]) -> None:
    """Serve meshpost's tools to an MCP client, on stdio.

    The client starts this command. `meshpost connect` sets that up, with the hooks too.
    """
    import trio  # Not at the top, since `meshpost --help` loads this module.

    from node.agents.mcp.server import serve

    if sys.stdin.isatty():
        note("Waiting for an MCP client on stdin. To set one up, see `meshpost connect --help`.")
    # A thread that reads stdin cannot be interrupted. Dying loses nothing: leases end with it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    trio.run(serve, cli.agent, cli.named_home, auto, within)
