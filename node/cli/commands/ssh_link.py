"""`meshpost ssh-link`: what a peer's node runs on the host, to link through ssh."""

from node.admin.pair import tunnel
from node.cli.command import Invocation, command


@command("meshpost pair HOST", name="ssh-link")
def ssh_link(cli: Invocation) -> None:
    """Join stdin and stdout to the running node, as a connection from a peer."""
    tunnel.join(cli.home)
