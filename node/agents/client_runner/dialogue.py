"""What goes back to a client while it runs, and what it asks for. No I/O."""

from typing import NamedTuple

from node.agents.client_runner.records import Event, RunInput, RunProgress


class PermissionRequest(NamedTuple):
    summary: str  # One line, for the history.
    text: str  # All that the operator needs, to judge it.


class Dialogue:
    """This one is for a client that takes only its prompt, and exits by itself."""

    # A server prints only messages, is cancelled by one, and is ended once its turn is over.
    is_server = False

    def __init__(self, run: RunInput, progress: RunProgress) -> None:
        self.run, self.progress = run, progress
        self.outgoing: list[Event] = []  # Whoever writes them takes them out.
        self.requests: dict[int, PermissionRequest] = {}  # Those that the client still waits on.
        self.is_over = True  # Nothing more will go out, so its stdin can be closed.
        self.awaited: str | None = None  # What it must answer soon.

    def read(self, event: Event) -> None:
        pass

    def read_junk(self, line: str) -> None:
        pass

    def decide(self, request: int, refusal: str | None) -> None:
        """Answer one of `requests`, and take it out."""

    def cancel(self) -> bool:
        """Whether it was asked to stop, and should be given a moment for that."""
        return False
