"""One node's calls, in and out."""

from envelope import calls
from envelope.calls import CallStep
from envelope.ports import Clock, Store
from mesh.calls.incoming import IncomingCalls, Send
from mesh.calls.outgoing import OutgoingCalls


class Calls:
    send: Send  # The router gives it.

    def __init__(self, name: str, store: Store, clock: Clock) -> None:
        self.outgoing = OutgoingCalls(name, self._send)
        self.incoming = IncomingCalls(store, clock, self._send)

    def take(self, key: bytes, step: CallStep) -> None:
        (self.incoming if step.step in calls.FROM_CALLER else self.outgoing).take(key, step)

    def _send(self, key: bytes, step: CallStep) -> None:
        self.send(key, step)
