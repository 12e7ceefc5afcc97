"""Passing one message on: sending it at most once, and following its outside task to an end."""

import asyncio
import time
from collections.abc import Callable

from a2a import types
from a2a.types import TaskState
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES

from envelope.backoff import Backoff
from node.agents.a2a_runner.answer import text_of
from node.agents.a2a_runner.errors import Declined, Fault, Missing, Outage, its_words
from node.agents.a2a_runner.ledger import Exchange, Ledger
from node.agents.a2a_runner.outside_agent import OutsideAgent
from node.agents.a2a_runner.request import Request

POLLING = Backoff(first=0.1, factor=1.5, cap=10)
RECENT = 10  # Messages of a task's history.
MAX_NOTES = 200  # On one task's progress, in an activation's history.

Result = types.Task | types.Message
_ENDED_BADLY = {
    TaskState.TASK_STATE_FAILED: "failed at it",
    TaskState.TASK_STATE_REJECTED: "rejected it",
    TaskState.TASK_STATE_CANCELED: "cancelled it",
}


class Passing:
    def __init__(
        self,
        agent: OutsideAgent,
        ledger: Ledger,
        exchange: Exchange,
        save: Callable[[str | None], None],
    ) -> None:
        """`save` stores the ledger, with a line of history."""
        self._agent, self._ledger, self._exchange, self._save = agent, ledger, exchange, save
        self.remarks: list[str] = []

    async def send(self, request: Callable[[bool, bool], Request]) -> Result:
        """`request` is told whether it opens a conversation, and whether an outside task."""
        exchange = self._exchange
        if exchange.answer:
            return types.Message.FromString(exchange.answer)
        if found := await self._already_there():
            return self._arrived(found)
        context = self._ledger.contexts.get(exchange.thread, "")
        try:
            return await self._send(request(not context, not exchange.outside), context)
        except (Declined, Missing):
            if exchange.outside or not context:
                raise
        # An agent may let a context expire, and A2A has no error of its own for that.
        result = await self._send(request(True, True), "")
        self.remarks.append("It no longer had this thread's conversation, so a new one began.")
        return result

    async def follow(self, result: Result) -> Result:
        """Until it is done, or asks something. An outage that passes in time is waited out."""
        if isinstance(result, types.Message):
            return result
        task, looks, notes = result, 0, [""]
        began = heard = time.monotonic()
        while not self._is_at_rest(task, time.monotonic() - began):
            if (said := text_of(task.status.message.parts)) != notes[-1] and len(notes) < MAX_NOTES:
                notes.append(said)
                self._save(said and f"It says: {its_words(said)}")
            await asyncio.sleep(POLLING.delay(looks := looks + 1))
            try:
                task, heard = await self._fetch(), time.monotonic()
            except Outage:
                if time.monotonic() - heard > self._agent.patience:
                    raise
        if not (task.artifacts or task.status.message.parts):
            task = await self._fetch(RECENT)  # Some agents answer only there.
        return self._at_rest(task)

    async def _already_there(self) -> types.Task | None:
        """The outside task, if the message must not be sent, or not again."""
        exchange = self._exchange
        if exchange.has_arrived and exchange.outside:
            return await self._fetch()
        await settle_doubt(self._agent, self._ledger, exchange)
        if not exchange.outside:
            return None
        try:
            task = await self._fetch(RECENT)
        except Missing:
            self.remarks.append("It no longer had the task that this answers, so a new one began.")
            return None
        if any(each.message_id == exchange.message for each in task.history):
            return task
        if task.status.state in INTERRUPTED_TASK_STATES:
            if exchange.was_tried and exchange.question != _question(task):
                return task
            exchange.question = _question(task)
            self._ledger.keep_context(exchange.thread, task.context_id)
            return None
        if exchange.was_tried:
            return task
        if (
            exchange.task is None
        ):  # It has moved on by itself, and this mail is still owed an answer.
            exchange.outside = ""
            return None
        self.remarks.append("It was not waiting for your answer, which was not passed on.")
        return task

    async def _send(self, request: Request, context: str) -> Result:
        exchange = self._exchange
        message = request.as_message(exchange.message, context, exchange.outside)
        exchange.was_tried, exchange.doubt = True, "" if exchange.outside else exchange.message
        self._save(None)
        try:
            return self._arrived(await self._agent.send(message))
        except Declined:
            exchange.doubt = ""
            self._save(None)
            raise

    def _arrived(self, result: Result) -> Result:
        exchange, note = self._exchange, None
        exchange.has_arrived, exchange.doubt = True, ""
        self._ledger.keep_context(exchange.thread, result.context_id)
        if isinstance(result, types.Task):
            exchange.outside, note = result.id, f"Its outside task is {its_words(result.id)}."
        else:
            exchange.outside = ""
            self._ledger.keep_answer(exchange, result.SerializeToString())
        self._save(note)
        return result

    async def _fetch(self, history: int = 0) -> types.Task:
        exchange = self._exchange
        try:
            return await self._agent.task(exchange.outside, history)
        except Missing:
            exchange.outside, exchange.question = "", None
            exchange.was_tried = exchange.has_arrived = False
            self._save(None)
            raise

    def _is_at_rest(self, task: types.Task, waited: float) -> bool:
        if task.status.state not in INTERRUPTED_TASK_STATES:
            return task.status.state in TERMINAL_TASK_STATES
        # Until it has taken up our answer, it still shows the question.
        at, question = self._exchange.question or (None, "")
        is_old = _question(task) in ((at, question), (at, ""))
        return not is_old or waited > self._agent.patience

    def _at_rest(self, task: types.Task) -> types.Task:
        state, url = task.status.state, self._agent.url
        self._exchange.has_ended = state in TERMINAL_TASK_STATES
        self._exchange.awaits_answer = state == TaskState.TASK_STATE_INPUT_REQUIRED
        self._save(None)
        said = text_of(task.status.message.parts)
        why = f"It said: {its_words(said)}." if said.strip() else "It gave no reason."
        if state in _ENDED_BADLY:
            raise Declined(f"The outside agent {url} {_ENDED_BADLY[state]}. {why}")
        if state == TaskState.TASK_STATE_AUTH_REQUIRED:
            raise Fault(f"{url} wants a log-in for this task. {why} Grant it if you trust it.")
        return task


def _question(task: types.Task) -> tuple[int, str]:
    return task.status.timestamp.ToNanoseconds(), task.status.message.message_id[:100]


async def settle_doubt(agent: OutsideAgent, ledger: Ledger, exchange: Exchange) -> None:
    if exchange.doubt:
        context = ledger.contexts.get(exchange.thread, "")
        exchange.outside, exchange.doubt = await agent.task_begun_by(exchange.doubt, context), ""
