"""`meshpost run-a2a`: what the scheduler runs for each activation of an `a2a` agent."""

import os
import signal
import sys

from meshpost.errors import BadInput, MeshpostError
from node.cli.command import Invocation, command


@command("meshpost run-a2a", name="run-a2a")
def run_a2a(cli: Invocation) -> None:
    """Pass this activation's message to its outside agent, and print the answer."""
    if not os.environ.get("MESHPOST_INPUT"):
        raise BadInput("The scheduler runs this. Give an agent `a2a: URL`, and send it mail.")
    os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")  # It would only warn.
    try:
        import asyncio

        from node.agents.a2a_runner.activation import A2aActivation, Stopped
    except ImportError as error:
        raise MeshpostError(
            f"An a2a agent needs the extra a2a ({error.name or 'a library'} is missing). In "
            "meshpost's clone run `pipx install --force '.[a2a]'`, and then "
            "`meshpost agents retry` for this agent."
        ) from None
    try:
        with cli.client() as node:
            answer = asyncio.run(A2aActivation(node).answer())
    except Stopped:
        sys.exit(128 + signal.SIGTERM)
    sys.stdout.buffer.write(answer.encode())
    sys.stdout.buffer.flush()
