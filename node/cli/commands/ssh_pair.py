"""`meshpost ssh-pair`: what `pair` runs on the host."""

import sys

from node.admin import launch
from node.admin.pair import host
from node.cli.command import Invocation, command


@command("meshpost pair HOST", name="ssh-pair")
def ssh_pair(cli: Invocation) -> None:
    """Answer `meshpost pair` on stdin and stdout."""
    cli.require_operator()
    launch.forget_caller()
    host.answer(cli.home, sys.stdin.buffer, sys.stdout.buffer)
