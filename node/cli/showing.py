"""The command that shows meshpost at work: `demo`."""

from node.cli.command import Invocation, command
from node.cli.terminal.output import emit


@command("meshpost demo")
def demo(cli: Invocation) -> None:
    """Watch two temporary nodes pair, talk, survive a crash and share a task.

    It runs real commands against real nodes on this machine's loopback, and then removes them.
    Your own node is not touched.
    """
    from node.admin.demo import play
    from node.admin.demo.narrator import Narrator

    narrator = Narrator(aloud=not cli.json)
    play(narrator)
    if cli.json:
        emit(narrator.transcript)
