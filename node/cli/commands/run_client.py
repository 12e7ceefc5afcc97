"""`meshpost run-client`: what the scheduler runs for each activation of a `client` agent."""

import signal
import sys

from node.agents.client_runner.activation import ClientActivation
from node.cli.command import Invocation, command


@command("meshpost run-client < prompt", name="run-client")
def run_client(cli: Invocation) -> None:
    """Run this activation's client on the prompt from stdin, and print its last answer."""
    # Leave by an exception, so that the run's temporary folder is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with cli.client() as node:
        answer = ClientActivation(node).answer(sys.stdin.buffer.read().decode(errors="replace"))
    sys.stdout.buffer.write(f"{answer}\n".encode(errors="replace"))
