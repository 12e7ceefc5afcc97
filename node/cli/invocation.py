"""What a command is given, whichever parser read its words: who calls which node, and how."""

import os
from collections.abc import Iterable, Sequence

from meshpost import Client
from meshpost.errors import Refused
from meshpost.hints import TYPE_CHECKING, Any
from node.cli.terminal.output import emit, emit_array, name_home, say

if TYPE_CHECKING:
    from meshpost.home import Home
    from node.cli.terminal.tables import Column, Item


class Invocation:
    """The options that may stand before or after any command. Each command gets it first."""

    json = False
    agent: str | None = None
    named_home: str | None = None
    on: str | None = None

    def remember(self, name: str, value: str | bool) -> None:
        setattr(self, name, value)
        if name == "named_home":
            name_home(str(value))

    @property
    def home(self) -> "Home":
        from meshpost.home import Home  # `send` and `recv` start without pathlib.

        return Home.find(self.named_home)

    def client(self) -> Client:
        return Client(agent=self.agent, home=self.named_home, on=self.on)

    def call(self, op: str, /, **args: Any) -> Any:
        with self.client() as client:
            return client.call(op, **args)

    def report(self, document: object, *sentences: str) -> None:
        """The result, for a program or for a person."""
        if self.json:
            emit(document)
        else:
            for sentence in sentences:
                say(sentence)

    def show(
        self, items: "Iterable[Item]", columns: "Sequence[Column]", empty: str, hint: str = ""
    ) -> None:
        """A list, for a program or for a person. `empty` stands in for a table with no rows."""
        from node.cli.terminal.tables import write_table  # `send` and `recv` start without it.

        if self.json:
            emit_array(items)
        else:
            write_table(items, columns, empty, hint)

    def require_operator(self) -> None:
        """For a command that asks no node. It only stops a mistake: file modes keep others out."""
        from envelope.address import USER

        agent = self.agent or os.environ.get("MESHPOST_AGENT") or USER
        if agent.strip().lower() != USER or os.environ.get("MESHPOST_TOKEN"):
            raise Refused("Only the operator may do that. Leave out --as and MESHPOST_AGENT.")
