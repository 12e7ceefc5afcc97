"""One node's calls, in and out."""

from envelope import calls
from envelope.calls import CallStep
from envelope.ports import Clock, Store
from mesh.calls.callee import Callee, Send
from mesh.calls.caller import Caller


class Calls:
    send: Send  # The router gives it.

    def __init__(self, name: str, store: Store, clock: Clock) -> None:
        self.caller, self.callee = Caller(name, self._send), Callee(store, clock, self._send)

    def take(self, key: bytes, step: CallStep) -> None:
        (self.callee if step.step in calls.FROM_CALLER else self.caller).take(key, step)

    def _send(self, key: bytes, step: CallStep) -> None:
        self.send(key, step)
