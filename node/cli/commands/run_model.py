"""`meshpost run-model`: what the scheduler runs for each activation of a `model` agent."""

import os
import sys

from meshpost.errors import BadInput, MeshpostError
from node.cli.command import Invocation, command
from node.cli.terminal.output import note


@command("meshpost run-model < prompt", name="run-model")
def run_model(cli: Invocation) -> None:
    """Run one activation of a model agent, with its prompt on stdin."""
    if not os.environ.get("MESHPOST_TOKEN"):
        raise BadInput("The scheduler runs this. Give an agent a `model`, and send it mail.")
    prompt = sys.stdin.buffer.read().decode(errors="replace")
    try:
        import anyio

        from node.agents.model_runner.activation import run

        answer = anyio.run(run, prompt, note)
    except ImportError as error:
        raise MeshpostError(
            f"A model agent needs the extra llm ({error.name or 'a library'} is missing). In "
            "meshpost's clone run `pipx install --force '.[llm]'`, and for a container "
            "`meshpost image build` again. Then run `meshpost agents retry` for this agent."
        ) from None
    if answer:
        sys.stdout.buffer.write(f"{answer}\n".encode(errors="replace"))
        sys.stdout.buffer.flush()
