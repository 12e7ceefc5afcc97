"""`meshpost demo`: two temporary nodes at work."""

from node.cli.command import Invocation, command
from node.cli.terminal.output import emit


@command("meshpost demo")
def demo(cli: Invocation) -> None:
    """Watch two temporary nodes pair, talk, survive a crash and share a task.

    It runs real commands against real nodes on this machine's loopback, and then removes them.
    Your own node is not touched.
    """
    from node.admin.demo.scenes import play
    from node.cli.terminal.narration import Narration

    narration = Narration(visible=not cli.json)
    play(narration)
    if cli.json:
        emit(narration.transcript)
