"""What the nodes that this one administers last said. A page reads it, and never waits for them.

An answer that a page has asked for is fetched again and again, until no page has asked for a while.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import trio

from meshpost.errors import MeshpostError
from node.api import shapes
from node.api.attention import why_unanswered
from node.api.call import OPERATIONS, Call
from node.api.remote import ALL_AT_ONCE, NodeAnswer, Remote

AGAIN = 2  # Seconds between an answer and the next question.
KEPT = 25  # Seconds. An open page asks every 20 s at least.
ATTENTION_KEPT = 90  # A hidden tab asks once a minute, for the count in its title.
AFTER_A_CHANGE = 1  # Seconds for which a form waits, so that its page then shows what it did.
MAX_QUESTIONS = 8  # Of one node. The one that was wanted longest ago gives way.

log = logging.getLogger(__name__)


@dataclass
class _Question:
    op: str
    args: dict[str, Any]
    answer: NodeAnswer  # With neither a result nor an error until the first one comes.
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    asked: int = 0
    answered: int = 0  # So that a slow answer never undoes a newer one.


class OtherNodes:
    def __init__(self, remote: Remote, call: Call, changed: Callable[[], None]) -> None:
        self._remote, self._call, self._changed = remote, call, changed
        self._questions: dict[str, dict[str, _Question]] = {}
        self.tasks: trio.Nursery  # The console's, while it runs.

    def said(self, node: str, op: str, /, **args: Any) -> NodeAnswer:
        """The result has the shape that `op` declares."""
        own, key = self._questions.setdefault(node, {}), repr((op, args))
        if (question := own.get(key)) is None:
            if len(own) >= MAX_QUESTIONS:
                own.pop(min(own, key=lambda each: own[each].scope.deadline)).scope.cancel()
            question = own[key] = _Question(op, args, NodeAnswer(node, None, None))
            self.tasks.start_soon(self._follow, own, key, question)
        kept = ATTENTION_KEPT if op == "attention" else KEPT
        question.scope.deadline = trio.current_time() + kept
        return question.answer

    async def renew(self, node: str) -> None:
        with trio.move_on_after(AFTER_A_CHANGE):
            async with trio.open_nursery() as asking:
                for question in self._questions.get(node, {}).values():
                    asking.start_soon(self._ask, question)

    async def _follow(self, own: dict[str, _Question], key: str, question: _Question) -> None:
        with question.scope:
            while True:
                await self._ask(question)
                await trio.sleep(AGAIN)
        if own.get(key) is question:
            del own[key]

    async def _ask(self, question: _Question) -> None:
        question.asked = turn = question.asked + 1
        node, op, call = question.answer.node, question.op, self._call._replace(warnings=[])
        answer = NodeAnswer(node, None, f"{node} does not answer.")
        try:
            with trio.move_on_after(ALL_AT_ONCE):
                result = await self._remote.call(call, node, op, **question.args)
                answer = NodeAnswer(node, shapes.checked(node, OPERATIONS[op].result, result), None)
        except MeshpostError as error:
            answer = NodeAnswer(node, None, why_unanswered(str(error)) or answer.error)
        except Exception as error:  # No answer may take this node down.
            log.warning("the console could not read %s's answer to %s: %r", node, op, error)
            answer = NodeAnswer(node, None, f"{node}'s answer could not be read. See node.log.")
        if turn > question.answered:
            before, question.answer, question.answered = question.answer, answer, turn
            if answer != before:
                self._changed()
