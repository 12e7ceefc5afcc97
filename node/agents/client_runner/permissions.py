"""Answering a client's requests to use a tool, by its `permissions`: at once, or by asking."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Thread

from meshpost import Client
from meshpost.errors import MeshpostError
from meshpost.units import HOUR
from node.agents.client_runner.dialogue import Dialogue
from scheduler.config.tools import DENIED

_BY_DEFAULT = "Nobody is asked, unless the operator sets `permissions: ask` for this client."


class Permissions:
    def __init__(
        self, node: Client, dialogue: Dialogue, soon: Callable[[Callable[[], None]], None]
    ) -> None:
        self._node, self._dialogue, self._soon = node, dialogue, soon
        self._notes = dialogue.progress.notes
        self._asked: dict[int, str] = {}  # The summary of each that the operator has.

    def attend(self) -> None:
        requests, setting = self._dialogue.requests, self._dialogue.run.permissions
        for number in self._asked.keys() - requests.keys():
            self._notes.append(f"{DENIED}{self._asked.pop(number)}. It stopped waiting to be let.")
            self._withdraw(number)
        for number in sorted(requests.keys() - self._asked.keys()):
            if setting == "ask":
                self._ask(number)
            else:
                self._decide(number, None if setting == "allow" else _BY_DEFAULT)

    def _ask(self, number: int) -> None:
        summary, text = self._dialogue.requests[number]
        try:
            self._node.call("permission.ask", key=self._key(number), text=text)
        except MeshpostError as error:
            self._decide(number, f"It could not be shown to the operator. {error}")
            return
        self._asked[number] = summary
        self._notes.append(f"Asked the operator: {summary}")
        Thread(target=self._wait, args=(number,), daemon=True).start()

    def _wait(self, number: int) -> None:
        answer = {"allowed": None, "reason": None}
        try:
            while answer["allowed"] is None:
                answer = self._node.call("permission.wait", key=self._key(number), wait=HOUR)
            self._soon(partial(self._decide, number, answer["reason"]))
        except MeshpostError as error:
            self._soon(partial(self._decide, number, f"No answer could be had. {error}"))

    def _decide(self, number: int, refusal: str | None) -> None:
        if request := self._dialogue.requests.get(number):
            said = f"{DENIED}{request.summary}. {refusal}" if refusal else None
            self._notes.append(said or f"Allowed: {request.summary}")
            self._dialogue.decide(number, refusal)
            if self._asked.pop(number, None) and refusal:
                self._withdraw(number)

    def _withdraw(self, number: int) -> None:
        with suppress(MeshpostError):  # The end of the activation withdraws it too.
            self._node.call("permission.withdraw", key=self._key(number))

    def _key(self, number: int) -> str:
        """One activation may run its client twice."""
        return f"{self._dialogue.run.scratch.name} {number}"
