"""The tools for mail: `send`, `receive`, `thread`, and `agents` to find a recipient."""

from pydantic import Field

from meshpost.errors import BadInput, NotFound
from meshpost.protocol.lifecycle import State
from meshpost.text import quoted
from node.agents.tools import pages
from node.agents.tools.arguments import LONGEST_WAIT, Texts
from node.agents.tools.declaring import BuiltinTool, ToolUser, builtin
from node.agents.tools.reading import Answer
from node.agents.tools.wording import listing, verdict
from scheduler.config import tools

_GIVEN = (State.DELIVERED, State.READ, State.FAILED)  # Not what is held, or was turned away.


@builtin("send", tools.SEND)
class Send(BuiltinTool):
    """Mail an agent, or reply. Answers come as mail."""

    to: str | None = Field(None, description="name[@node], #channel, any:role, user (operator)")
    body: str
    reply_to: str | None = None
    priority: str = Field(
        "P3", description="P3 default, P2 next turn, P1 next tool call, P0 interrupts"
    )
    attach: Texts = None

    async def perform(self, caller: ToolUser, answer: Answer) -> str:
        if self.to is not None:
            sending = caller.client.send(
                self.to, self.body, self.priority, reply_to=self.reply_to, attach=self.attach
            )
        elif self.reply_to is not None:
            sending = caller.client.reply(
                self.reply_to, self.body, self.priority, attach=self.attach
            )
        else:
            raise BadInput("Give `to`, or `reply_to` to answer a message. `agents` lists everyone.")
        return verdict("Message", await sending)


@builtin("receive", tools.RECEIVE)
class Receive(BuiltinTool):
    """Read your mail."""

    wait: float = Field(0, description=f"Seconds, max {LONGEST_WAIT}")
    skip: bool = Field(False, description="Put long mail aside")

    async def perform(self, caller: ToolUser, answer: Answer) -> str:
        reader = answer.reader
        if self.skip:
            reader.skip()
        if reader.owed:  # A P1 does not wait for the end of a long message.
            await caller.add_urgent(answer)
        answer.add_owed(only_copies=False)
        if not (reader.owed or answer.urgent):
            await answer.add_mail(min(max(self.wait, 0), LONGEST_WAIT))
        if not (answer.parts or answer.urgent):
            return "No mail."
        if any(each.goes_on for each in answer.parts):
            return ""  # The last part says how to go on.
        may_be_more = reader.owed or answer.urgent or not answer.has_room
        return "More mail may be waiting. Call `receive` again." if may_be_more else ""


@builtin("thread", tools.RECEIVE)
class Thread(BuiltinTool):
    """Reread a thread."""

    id: str

    async def perform(self, caller: ToolUser, answer: Answer) -> str:
        seen = [
            each
            async for each in caller.client.pages("thread", id=self.id)
            if caller.is_own(each["from"])
            or (caller.is_own(each["to"]) and each["state"] in _GIVEN)
        ]
        if not seen:
            raise NotFound(f"You have no message {quoted(self.id)}. `receive` gives your mail.")
        return pages.conversation(caller.node, seen, answer.reader.page * 2 // 3)


@builtin("agents", tools.AGENTS)
class Agents(BuiltinTool):
    """List all agents."""

    match: str = ""

    async def perform(self, caller: ToolUser, answer: Answer) -> str:
        match = self.match.strip().lower()
        lines = [
            " ".join(filter(None, (each["address"], each["role"] and f"({each['role']})")))
            + f": {each['status']}"
            for each in await caller.client.agents()
        ]
        found = listing(
            [line for line in lines if match in line.lower()], "Narrow it with `match`."
        )
        return f"You are {caller.agent}@{caller.node}.\n{found or 'No agent matches.'}"
